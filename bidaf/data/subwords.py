"""Building subword assets from the training text."""

import io
from collections import Counter
from pathlib import Path

import numpy as np
import sentencepiece

from bidaf.data.settings import SubwordVocabularySettings
from bidaf.data.source_specs import is_trained_source
from bidaf.data.split import TokenizedSplit
from bidaf.data.vector_files import read_vectors
from bidaf.data.vectors import train_vectors
from bidaf.data.vocabulary import SubwordTokenizer
from bidaf.errors import UserError
from bidaf.storage.assets import Asset, to_arrow_strings

PRETRAINED_DIM = 64


def _train_sentencepiece_model(settings: SubwordVocabularySettings, train: TokenizedSplit) -> bytes:
    counts: Counter[str] = Counter()
    for word, count in zip(train.words[1:], train.word_counts[1:].tolist(), strict=True):
        counts[word.lower()] += count
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"{word}\t{count}" for word, count in sorted(counts.items())),
            input_format="tsv",
            model_writer=model,
            model_type=settings.method,
            vocab_size=settings.vocab_size,
            hard_vocab_limit=False,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        cause = str(error).rpartition("] ")[2]
        raise UserError(
            f"Cannot train subwords with model.subwords.vocab_size={settings.vocab_size}: {cause}"
        ) from error
    return model.getvalue()


def _read_morphemes(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").lower().splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    # Morpheme lists mark affixes with hyphens, and may have a count or a gloss in a second field.
    morphemes = [line.split()[0].strip("-,") for line in lines if line.strip()]
    if not any(morphemes):
        raise UserError(f"{path} contains no morphemes; expected one per line.")
    return list(dict.fromkeys(filter(None, morphemes)))


def _build_tokenizer_arrays(
    settings: SubwordVocabularySettings, train: TokenizedSplit
) -> dict[str, np.ndarray]:
    path = Path(settings.file or "")
    if settings.method == "morphemes":
        return {"pieces": to_arrow_strings(_read_morphemes(path))}
    if settings.method == "sentencepiece":
        model = path.read_bytes()
    else:
        model = _train_sentencepiece_model(settings, train)
    try:
        processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        pieces = [processor.id_to_piece(piece_id) for piece_id in range(len(processor))]
    except (RuntimeError, ValueError) as error:
        raise UserError(f"{path} is not a SentencePiece model.") from error
    return {"pieces": to_arrow_strings(pieces), "model": np.frombuffer(model, np.uint8)}


def _load_piece_vectors(
    source: str, tokenizer: SubwordTokenizer, train: TokenizedSplit
) -> dict[str, np.ndarray]:
    pieces = tokenizer.pieces
    if is_trained_source(source):
        pieces_by_word = [
            [pieces[index] for index in indices if index >= 0]
            for indices in tokenizer.segment_words(train.words)
        ]
        if not any(pieces_by_word):
            raise UserError(
                f"model.subwords.pretrained={source}: no subword occurs in the training text."
            )
        sentences = [
            [piece for word_id in word_ids for piece in pieces_by_word[word_id]]
            for word_ids in train.get_token_id_lists()
        ]
        return train_vectors(source, sentences, PRETRAINED_DIM, min_count=1)
    piece_set = set(pieces)
    vectors = read_vectors(Path(source), lambda _, piece: piece in piece_set, pieces)
    if len(vectors) < len(pieces) / 2:
        raise UserError(
            f"{source} has vectors for only {len(vectors)} of the {len(pieces)} subwords. "
            "Set model.subwords.file to the SentencePiece model that it was trained with."
        )
    return vectors


def _project_on_principal_axes(vectors: dict[str, np.ndarray], pieces: list[str]) -> np.ndarray:
    """Return a table, [pieces, dim], that can be truncated to any smaller `dim`."""
    rows = [row for row, piece in enumerate(pieces) if piece in vectors]
    centered = np.array([vectors[pieces[row]] for row in rows], np.float64)
    centered -= centered.mean(0)
    axes = np.linalg.eigh(centered.T @ centered)[1][:, ::-1]
    table = np.zeros((len(pieces), centered.shape[1]), np.float32)
    table[rows] = centered @ axes
    return table


def build_subwords(settings: SubwordVocabularySettings, train: TokenizedSplit) -> Asset:
    """Return the asset that `SubwordTokenizer` reads."""
    arrays = _build_tokenizer_arrays(settings, train)
    asset = Asset.from_arrays(arrays)
    if not settings.pretrained:
        return asset
    tokenizer = SubwordTokenizer(asset)
    vectors = _load_piece_vectors(settings.pretrained, tokenizer, train)
    table = _project_on_principal_axes(vectors, tokenizer.pieces)
    return Asset.from_arrays({**arrays, "vectors": table}, width=table.shape[1])
