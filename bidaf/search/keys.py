"""The dotted keys of a search file, by role."""

from bidaf.model.settings import EMBEDDING_REGISTRY
from bidaf.runs.search_config import SearchSettings
from bidaf.train.settings import TrialSettings

FILE_KEYS = "model.subwords.file", "model.subwords.pretrained", "train.init_from"
# Each value of these keys requires prepared data of its own.
PREPROCESSING_KEYS = "model.subwords.method", "model.subwords.vocab_size", *FILE_KEYS
_SPLIT_KEYS = "data.train", "data.dev", "data.test"
_FINE_TUNABLE_FIELDS = "dropout", "dropout_masks", "window", "max_answer"


def is_path_key(key: str) -> bool:
    """Return True if the value of `key` may be a path."""
    return key in (*_SPLIT_KEYS, *FILE_KEYS) or key.startswith("vectors.")


def is_trial_key(key: str) -> bool:
    """Return True for a model or training key, which may differ between trials."""
    return key.partition(".")[0] in ("model", "train")


def is_inherited_key(key: str) -> bool:
    """Return True if the model of `train.init_from` determines the value of `key`."""
    is_free = key.rpartition(".")[2] in _FINE_TUNABLE_FIELDS and not key.startswith("model.extra.")
    return key.startswith("model.") and not is_free


def list_trial_keys() -> list[str]:
    """Return every model and training key, after the keys that determine whether it is active."""
    extras: dict[str, object] = {name: {} for name in EMBEDDING_REGISTRY}
    return list(TrialSettings.model_validate({"model": {"extra": extras}}).flatten_all())


def list_search_keys() -> list[str]:
    """Return the keys that apply to a whole search."""
    return [*SearchSettings().flatten_all(), "data.dev.holdout", "data.test.holdout"]
