"""Preparing splits, vectors and subwords. Each result is cached under a key of its inputs."""

import hashlib
import json
from collections.abc import Callable
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path

from bidaf.data.formats.shards import list_shards
from bidaf.data.readers import read_questions
from bidaf.data.settings import DataSettings, HoldoutSettings, SubwordVocabularySettings
from bidaf.data.source_specs import SourceKind, is_trained_source, parse_source
from bidaf.data.split import TokenizedSplit
from bidaf.data.subwords import build_subwords
from bidaf.data.synthetic import CORPUS_VERSION
from bidaf.data.types import Question
from bidaf.data.vectors import build_vectors, find_spacy_vocab_directory
from bidaf.data.vocabulary import Vocabulary
from bidaf.errors import UserError
from bidaf.log import get_logger
from bidaf.storage.assets import Asset
from bidaf.storage.cache import AssetCache

logger = get_logger(__name__)

SPLIT_NAMES = ("train", "dev", "test")


def resolve_input_file(source: str) -> Path | None:
    """Return the user's file that `source` refers to, if any. Raise if it does not exist."""
    kind = parse_source(source).kind
    if kind is SourceKind.SPACY:
        return find_spacy_vocab_directory(source) / "vectors"
    if kind not in (SourceKind.FILE, SourceKind.URI):
        return None
    if not Path(source).is_file():
        raise UserError(f"{source}: no such file.")
    return Path(source)


def check_question_source(source: str) -> None:
    """Raise unless `source` is a built-in name, a file, or a directory or glob with data files."""
    for shard in list_shards(source):
        resolve_input_file(shard.path)


def split_holdout(
    questions: list[Question], fractions: dict[str, float]
) -> dict[str, list[Question]]:
    """Return `train` and one split for each of `fractions`, with no document in two splits.

    A document is a title if there are enough titles, and a context otherwise.
    """
    use_titles = len({question.title for question in questions}) > 2 * len(fractions) + 1
    document_by_context: dict[str, str] = {}  # A context with two titles belongs to the first.
    for question in questions:
        document = (use_titles and question.title) or question.context
        document_by_context.setdefault(question.context, document)
    documents = sorted(
        set(document_by_context.values()),
        key=lambda document: hashlib.sha256(ascii(document).encode()).digest(),
    )
    counts = {
        name: max(1, round(fraction * len(documents))) for name, fraction in fractions.items()
    }
    if sum(counts.values()) >= len(documents):
        raise UserError(f"holdout leaves none of the {len(documents)} documents for training.")
    split_names = [name for name, count in counts.items() for _ in range(count)]
    split_by_document = dict(zip(documents, split_names, strict=False))
    splits: dict[str, list[Question]] = {name: [] for name in ("train", *fractions)}
    for question in questions:
        document = document_by_context[question.context]
        splits[split_by_document.get(document, "train")].append(question)
    for name, split in splits.items():
        if not any(question.answers for question in split):
            raise UserError(
                f"holdout leaves no answerable question in {name}. Change the holdout fraction."
            )
    return splits


class Preprocessor:
    """Builds assets into the cache. Each `prepare_*` method returns the key of its asset."""

    def __init__(self, data: DataSettings) -> None:
        self.data = data
        self.cache = AssetCache()
        self.moved_files: dict[str, str] = {}  # Path in the settings -> current path.
        self._read_questions = cache(lambda source: read_questions(source, labelled=True))

    def fingerprint_source(self, source: str) -> str:
        """Return the content hash of the files of `source`, or `source` itself if it has none."""
        hashes = [
            (self.cache.compute_file_hash(str(path)), shard.title)
            for shard in list_shards(self.moved_files.get(source, source))
            if (path := resolve_input_file(shard.path))
        ]
        if len(hashes) == 1 and not hashes[0][1]:
            return hashes[0][0]
        return hashlib.sha256(json.dumps(hashes).encode()).hexdigest() if hashes else source

    def _get_or_build(self, message: str, cache_key: object, build: Callable[[], Asset]) -> str:
        """Return the key of the asset. On a cache miss, log `message` and call `build`."""

        def log_and_build() -> Asset:
            logger.info(message)
            return build()

        return self.cache.get_or_create(cache_key, log_and_build)

    def prepare_split(self, name: str) -> str:
        """Tokenize the split `name`, which is one of `SPLIT_NAMES`."""
        sources = {split_name: getattr(self.data, split_name) for split_name in SPLIT_NAMES}
        fractions = {
            split_name: source.holdout
            for split_name, source in sources.items()
            if isinstance(source, HoldoutSettings)
        }
        if name != "train" and name not in fractions:
            fractions = {}
        source = self.data.train if fractions else sources[name]

        def build_split() -> Asset:
            questions = self._read_questions(source)
            from bidaf.data.tokenization import tokenize_questions

            if fractions:
                questions = split_holdout(questions, fractions)[name]
            return tokenize_questions(questions, self.data.language)

        holdout = [name, fractions] if fractions else None
        fingerprint = self.fingerprint_source(source)
        cache_key: list[object] = [
            "split",
            fingerprint,
            holdout,
            self.data.language,
            version("spacy"),
        ]
        if parse_source(source).kind is SourceKind.SYNTHETIC:
            # Not in the fingerprint, so that an older run resumes on the corpus that it stores.
            cache_key.append(CORPUS_VERSION)
        return self._get_or_build(f"Tokenizing the {name} split", cache_key, build_split)

    @cached_property
    def _train_key(self) -> str:
        return self.prepare_split("train")

    @cached_property
    def train_split(self) -> TokenizedSplit:
        """The tokenized training split."""
        return TokenizedSplit(self.cache.get(self._train_key))

    def prepare_vocabulary(self) -> str:
        """Build the vocabulary of the training split."""
        cache_key = ["vocabulary", self._train_key]
        return self.cache.get_or_create(cache_key, lambda: Vocabulary.build_asset(self.train_split))

    def prepare_vectors(self, source: str) -> str:
        """Read or train the word vectors of `source`."""
        frequent_word_count, trained_dim = self.data.frequent_words, self.data.trained_width
        size = trained_dim if is_trained_source(source) else frequent_word_count
        return self._get_or_build(
            f"Preparing vectors from {source}",
            ["vectors", self._train_key, self.fingerprint_source(source), Path(source).name, size],
            lambda: build_vectors(source, self.train_split, frequent_word_count, trained_dim),
        )

    def prepare_subwords(self, settings: SubwordVocabularySettings) -> str:
        """Build the subword tokenizer, and its pretrained vectors if `settings` names a source."""
        values = settings.flatten_active()
        fingerprints = {
            key: self.fingerprint_source(values[key])
            for key in ("file", "pretrained")
            if values.get(key)
        }
        current_paths = {
            key: self.moved_files[values[key]]
            for key in fingerprints
            if values[key] in self.moved_files
        }
        return self._get_or_build(
            f"Preparing subwords: {', '.join(str(value) for value in values.values() if value)}",
            ["subwords", self._train_key, values | fingerprints],
            lambda: build_subwords(settings.model_copy(update=current_paths), self.train_split),
        )
