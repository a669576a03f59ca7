"""Settings of the data sources and of their preprocessing."""

from typing import Any, Literal

from pydantic import Field, model_validator

from bidaf.data.source_specs import GLOVE, SQUAD_DEV, SQUAD_TEST, SQUAD_TRAIN, WORD2VEC
from bidaf.settings import Settings

DEFAULT_VECTORS = {"glove": GLOVE, "word2vec": WORD2VEC}


class HoldoutSettings(Settings):
    """A split that is held out from the training file."""

    holdout: float = Field(gt=0, le=0.5, description="Fraction of the training file's documents.")


class DataSettings(Settings):
    """The `data` section of a search file."""

    train: str = Field(
        SQUAD_TRAIN,
        description="A built-in data set name, a file, or a directory or glob of shards.",
    )
    dev: str | HoldoutSettings = Field(
        SQUAD_DEV,
        description="Like `train`, or `{holdout: FRACTION}`. Trials are ranked on it. "
        "Has a default only when `train` is SQuAD's.",
    )
    test: str | HoldoutSettings | None = Field(
        None,
        description="Like `dev`, or null. Evaluated only with `--test`. "
        "Defaults to `squad-v2/test` when `train` and `dev` are SQuAD's.",
    )
    language: str = Field("en", description="spaCy's code for the language of the texts.")
    frequent_words: int = Field(
        200_000,
        ge=0,
        description="How many of the most frequent words of each vector source are retained, in "
        "addition to the training words.",
    )
    trained_width: int = Field(
        300,
        ge=2,
        le=4096,
        description="Dimension of `train:word2vec`, `train:fasttext` and `train:svd` vectors.",
    )

    @model_validator(mode="before")
    @classmethod
    def _apply_squad_defaults(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        if values.get("train", SQUAD_TRAIN) == SQUAD_TRAIN:
            is_squad_dev = values.get("dev", SQUAD_DEV) == SQUAD_DEV
            return {"test": SQUAD_TEST, **values} if is_squad_dev else values
        if "dev" not in values:
            raise ValueError(
                "a custom data.train needs data.dev too: a file, or "
                "data.dev.holdout=0.15 to hold out part of the training file"
            )
        return values


class SubwordVocabularySettings(Settings):
    """The subword settings that affect preprocessing."""

    method: Literal["bpe", "unigram", "morphemes", "sentencepiece"] = Field(
        "bpe",
        description="Train `bpe` or `unigram` pieces, or read `file` as a list of `morphemes` "
        "or as a `sentencepiece` model.",
    )
    vocab_size: int = Field(5000, ge=50, le=200_000, description="Maximum piece count.")
    file: str | None = Field(None, description="The morpheme list or SentencePiece model.")
    pretrained: str | None = Field(
        None,
        description="Initial vectors: null for random ones, `train:word2vec`, `train:fasttext` or "
        "`train:svd` to train them on the segmented training text, or a vector file.",
    )

    def get_inactive_fields(self) -> set[str]:
        """Return the fields that `method` does not use."""
        return {"file"} if self.method in ("bpe", "unigram") else {"vocab_size"}
