"""The resources of a model's embeddings: vocabulary, word vectors and subword tokenizer."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bidaf.data.split import TokenizedSplit
from bidaf.storage.assets import Asset, to_arrow_array, to_arrow_strings

PAD_ID, UNK_ID = 0, 1  # Reserved ids of characters and of subword pieces.
MAX_CHARACTER_VOCAB_SIZE = 4000
_CHARACTER_COVERAGE = 0.9999  # Fraction of the training text's characters that get an id.
_ANSWER_LENGTH_QUANTILE = 0.999
_MIN_ANSWER_LENGTH_LIMIT = 15
_VECTORS_ROLE_PREFIX = "vectors."


def get_case_variants(word: str) -> tuple[str, ...]:
    """Return the case variants under which the vector of `word` is looked up, in order."""
    return word, word.lower(), word.capitalize(), word.upper()


def lookup_indices(words: Sequence[str], vocabulary: pa.Array) -> np.ndarray:
    """Return the index of each word in `vocabulary`, or -1."""
    queries = to_arrow_strings(words)
    # For one question, scanning `vocabulary` is much faster than building a hash table of it.
    matches = pc.indices_nonzero(pc.is_in(vocabulary, value_set=queries)).cast(pa.int64())
    indices = matches.take(pc.index_in(queries, value_set=vocabulary.take(matches)))
    return np.from_dlpack(indices.fill_null(to_arrow_array(np.array([-1], np.int64))[0])).copy()


class Vocabulary:
    """The words and characters of the training text, and the maximum answer length."""

    def __init__(self, asset: Asset) -> None:
        self.words = asset.get_column("words")
        self.characters = asset.get_array("characters")
        self.max_answer: int = asset.meta["max_answer"]
        self.is_sorted: bool = asset.meta.get("sorted", False)  # Else in order of appearance.

    @staticmethod
    def to_asset(
        words: pa.Array, characters: np.ndarray, max_answer: int, is_sorted: bool
    ) -> Asset:
        """Return the asset that `Vocabulary` reads. `characters` are code points."""
        arrays = {"words": words, "characters": characters.astype(np.uint32)}
        return Asset.from_arrays(arrays, max_answer=max_answer, sorted=is_sorted)

    @staticmethod
    def build_asset(train: TokenizedSplit, pretrained: "Vocabulary | None" = None) -> Asset:
        """Return the vocabulary of `train`. The entries of `pretrained` keep their ids."""
        counts: Counter[str] = Counter()
        for word, count in zip(train.words, train.word_counts.tolist(), strict=True):
            for character in word:
                counts[character] += count
        # Ties are broken by code point, since the order of appearance would reveal training text.
        ranked = Counter(dict(sorted(counts.items()))).most_common(MAX_CHARACTER_VOCAB_SIZE)
        cumulative_counts = np.cumsum([count for _, count in ranked])
        size = int(cumulative_counts.searchsorted(_CHARACTER_COVERAGE * counts.total())) + 1
        characters = [ord(character) for character, _ in ranked[:size]]
        starts, ends = train.spans[train.spans[:, 0] > 0].T
        answer_length = np.quantile(ends - starts + 1, _ANSWER_LENGTH_QUANTILE, method="higher")
        words = sorted(train.words)
        if pretrained:
            words = list(dict.fromkeys(pretrained.words.to_pylist() + words))
            characters = list(dict.fromkeys(pretrained.characters.tolist() + characters))
        max_answer = max(int(answer_length), _MIN_ANSWER_LENGTH_LIMIT)
        is_sorted = not pretrained or pretrained.is_sorted
        return Vocabulary.to_asset(
            to_arrow_strings(words), np.array(characters), max_answer, is_sorted
        )

    def encode_characters(self, words: Sequence[str], length: int) -> np.ndarray:
        """Return character ids, [words, length]."""
        code_points = np.array(words, f"<U{length}").view(np.uint32).reshape(len(words), length)
        ids = np.full(0x110000, UNK_ID, np.int16)
        ids[self.characters] = np.arange(len(self.characters)) + UNK_ID + 1
        ids[0] = PAD_ID
        return ids[code_points]


class WordVectors:
    """Frozen word vectors. Row 0 is the zero vector of out-of-vocabulary words."""

    def __init__(self, asset: Asset) -> None:
        self.source: str = asset.meta["source"]
        self.mean = asset.get_array("mean")
        self.width = len(self.mean)
        self.words = asset.get_column("words")
        self.table = asset.get_array("table", self.width)

    @staticmethod
    def build_asset(words: list[str], table: np.ndarray, mean: np.ndarray, source: str) -> Asset:
        """Return the asset that `WordVectors` reads. `table` has one row per word."""
        rows = np.zeros((len(words) + 1, len(mean)), np.float16)
        rows[1:] = table
        arrays = {"words": to_arrow_strings(words), "table": rows, "mean": mean.astype(np.float32)}
        return Asset.from_arrays(arrays, source=source)

    def lookup_rows(self, words: Sequence[str]) -> np.ndarray:
        """Return the table row of each word's first case variant that has one, or 0."""
        variants = [variant for word in words for variant in get_case_variants(word)]
        rows = lookup_indices(variants, self.words).reshape(len(words), -1) + 1
        return rows[np.arange(len(words)), (rows > 0).argmax(1)]


class SubwordTokenizer:
    """Splits words into pieces, with a SentencePiece model or by longest match among morphemes."""

    def __init__(self, asset: Asset) -> None:
        self.pieces: list[str] = asset.get_column("pieces").to_pylist()
        self.vectors = (
            asset.get_array("vectors", asset.meta["width"]) if "vectors" in asset else None
        )
        self._model = asset.get_array("model").tobytes() if "model" in asset else None

    def segment_words(self, words: Sequence[str]) -> list[list[int]]:
        """Return the indices in `pieces` of each word's pieces; -1 for an unknown substring."""
        lowercase_words = [word.lower() for word in words]
        if self._model is None:
            index_by_piece = {piece: index for index, piece in enumerate(self.pieces)}
            max_length = max(map(len, self.pieces))
            return [
                _segment_by_longest_match(word, index_by_piece, max_length)
                for word in lowercase_words
            ]
        import sentencepiece

        processor = sentencepiece.SentencePieceProcessor(model_proto=self._model)
        if "0" in self.pieces and "1" not in self.pieces:  # BPEmb writes every digit as 0.
            lowercase_words = [re.sub(r"\d", "0", word) for word in lowercase_words]
        return list(processor.encode(lowercase_words, num_threads=1))

    def encode_words(self, words: Sequence[str], length: int) -> np.ndarray:
        """Return piece ids, [words, length]."""
        rows = [(pieces + [-2] * length)[:length] for pieces in self.segment_words(words)]
        return np.array(rows, np.int32) + UNK_ID + 1


def _segment_by_longest_match(
    word: str, index_by_piece: dict[str, int], max_length: int
) -> list[int]:
    pieces: list[int] = []
    start = 0
    while start < len(word):
        ends = range(min(len(word), start + max_length), start, -1)
        end = next((end for end in ends if word[start:end] in index_by_piece), start + 1)
        piece = index_by_piece.get(word[start:end], -1)
        if piece >= 0 or pieces[-1:] != [-1]:
            pieces.append(piece)
        start = end
    return pieces


@dataclass
class EmbeddingResources:
    """The assets that one model is built from."""

    vocabulary: Vocabulary
    vectors: dict[str, WordVectors] = field(default_factory=dict)
    subwords: SubwordTokenizer | None = None

    @classmethod
    def from_assets(cls, assets: dict[str, Asset]) -> "EmbeddingResources":
        """Return the resources of `assets`, which are keyed by role."""
        vectors = {
            role.removeprefix(_VECTORS_ROLE_PREFIX): WordVectors(asset)
            for role, asset in assets.items()
            if role.startswith(_VECTORS_ROLE_PREFIX)
        }
        subwords = SubwordTokenizer(assets["subwords"]) if "subwords" in assets else None
        return cls(Vocabulary(assets["vocabulary"]), vectors, subwords)
