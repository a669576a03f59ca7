"""The one parser of source specs: the strings that name questions or vectors."""

from enum import Enum, auto
from typing import NamedTuple

from bidaf.storage.locations import is_uri

SQUAD_TRAIN, SQUAD_DEV, SQUAD_TEST = "squad-v2/train", "squad-v2/dev", "squad-v2/test"
SYNTHETIC_TRAIN, SYNTHETIC_DEV = "synthetic/train", "synthetic/dev"
SYNTHETIC_TEST = "synthetic/test"
GLOVE, WORD2VEC = "glove.840B.300d", "word2vec-google-news-300"
TRAIN_WORD2VEC, TRAIN_FASTTEXT, TRAIN_SVD = "train:word2vec", "train:fasttext", "train:svd"
TRAINED_VECTOR_SOURCES = TRAIN_WORD2VEC, TRAIN_FASTTEXT, TRAIN_SVD


class SourceKind(Enum):
    """What a source spec refers to."""

    DOWNLOAD = auto()  # A SQuAD split or published vectors, by name.
    SYNTHETIC = auto()  # A split of the generated corpus.
    TRAINED = auto()  # `train:METHOD`: vectors trained on the training text.
    SPACY = auto()  # `spacy:NAME_OR_PATH`: the vectors of a spaCy pipeline.
    URI = auto()
    FILE = auto()


class SourceSpec(NamedTuple):
    """A parsed source spec."""

    kind: SourceKind
    value: str  # The spec without its prefix.


_KIND_BY_NAME = {
    **dict.fromkeys((SQUAD_TRAIN, SQUAD_DEV, SQUAD_TEST, GLOVE, WORD2VEC), SourceKind.DOWNLOAD),
    **dict.fromkeys((SYNTHETIC_TRAIN, SYNTHETIC_DEV, SYNTHETIC_TEST), SourceKind.SYNTHETIC),
}
_KIND_BY_PREFIX = {"train:": SourceKind.TRAINED, "spacy:": SourceKind.SPACY}


def parse_source(source: str) -> SourceSpec:
    """Classify `source` without accessing the file system."""
    for prefix, kind in _KIND_BY_PREFIX.items():
        if source.startswith(prefix):
            return SourceSpec(kind, source.removeprefix(prefix))
    default_kind = SourceKind.URI if is_uri(source) else SourceKind.FILE
    return SourceSpec(_KIND_BY_NAME.get(source, default_kind), source)


def is_trained_source(source: str) -> bool:
    """Return True if `source` has the form `train:METHOD`."""
    return parse_source(source).kind is SourceKind.TRAINED
