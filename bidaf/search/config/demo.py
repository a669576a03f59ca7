"""What `--demo` changes: a synthetic corpus, a small model and a small budget."""

import math
from pathlib import Path

from bidaf.data.settings import DEFAULT_VECTORS
from bidaf.data.source_specs import SYNTHETIC_DEV, SYNTHETIC_TEST, SYNTHETIC_TRAIN
from bidaf.runs.search_config import SearchConfig
from bidaf.search.config.overrides import replace_entries
from bidaf.search.config.reader import Document, flatten_entries, get_section
from bidaf.search.space import SearchSpace
from bidaf.settings import FlatConfig

DEMO_LOCATION, DEMO_SUFFIX = "--demo", "-demo"
DEMO_VECTORS = "train:svd"  # It needs no gensim.
_DATA = {
    "train": SYNTHETIC_TRAIN,
    "dev": SYNTHETIC_DEV,
    "test": SYNTHETIC_TEST,
    "trained_width": 32,
}
_SIZES = {"model.hidden": 24, "train.batch_size": 32, "train.fraction": 1.0}
_MAX_VARIED_HIDDEN = 48
_EPOCH_COUNT, _TRIAL_COUNT, _SEED_COUNT = 4, 12, 2
_ADADELTA_LR_SCALE = 8.0


def apply_demo_settings(document: Document) -> None:
    """Replace the data and the budget of `document`, and shrink its model."""
    values: FlatConfig = {"data": _DATA, "budget": {"epochs": _EPOCH_COUNT}}
    varied_keys = [key for key in document if key.startswith(("space.", "grid.", "variants."))]
    values |= {k: v for k, v in _SIZES.items() if not any(f".{k}" in key for key in varied_keys)}
    for key in document.keys() & {"space.model.hidden.choice", "space.model.hidden.int"}:
        sizes = document[key].value
        if isinstance(sizes, list) and sizes and all(type(size) is int for size in sizes):
            divisor = max(math.ceil(max(sizes) / _MAX_VARIED_HIDDEN), 1)
            values[key] = [math.ceil(size / divisor) for size in sizes]
    for name in DEFAULT_VECTORS | get_section(document, "vectors"):
        values[f"vectors.{name}"] = DEMO_VECTORS
    if get_section(document, "space"):
        values["budget"]["trials"] = _TRIAL_COUNT
    if "seeds" in document:
        values["seeds"] = _SEED_COUNT
    for key, value in values.items():
        replace_entries(document, key, flatten_entries(key, value, DEMO_LOCATION, Path()))


def scale_adadelta_learning_rate(search: SearchConfig) -> None:
    """At the papers' learning rate, Adadelta learns nothing in a demo's few hundred steps."""
    if "train.lr_scale" in search.fixed or "train.optimizer" in search.space:
        return
    for values in [search.fixed] if search.space else [point.values for point in search.points]:
        train = SearchSpace(search).resolve_settings(values).train
        if train.optimizer == "adadelta":
            values["train.lr_scale"] = _ADADELTA_LR_SCALE * train.lr_scale
