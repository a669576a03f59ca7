"""Finding built-in searches and presets, and resolving a preset's chain of bases."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bidaf.errors import UserError, suggest_closest_name
from bidaf.search.config.reader import ConfigEntry, Document, ensure_list, read_config_file
from bidaf.search.config.validation import validate_trial_value, validate_trial_values
from bidaf.search.keys import is_trial_key
from bidaf.settings import FlatConfig
from bidaf.storage.locations import PathOrUri
from bidaf.train.settings import TrialSettings

DEFAULT_BASE_PRESET = "fast"
_PACKAGE_DIRECTORY = Path(__file__).parents[2]
PRESET_PATHS = {path.stem: path for path in sorted(_PACKAGE_DIRECTORY.glob("presets/*.yaml"))}
# A wheel has the searches inside the package, and a checkout has them beside it.
_SEARCH_DIRECTORIES = (
    _PACKAGE_DIRECTORY / "search_spaces",
    _PACKAGE_DIRECTORY.parent / "search_spaces",
)
BUILTIN_SEARCH_PATHS = {
    path.stem: path
    for path in sorted(next(filter(Path.is_dir, _SEARCH_DIRECTORIES)).glob("*.yaml"))
}


def resolve_config_path(name: PathOrUri, directory: Path = Path()) -> Path:
    """Return the file at `name`, or else the built-in search or preset of that name."""
    path, built_in = directory / Path(name).expanduser(), BUILTIN_SEARCH_PATHS | PRESET_PATHS
    if path.exists() and not path.is_dir():
        return path
    stem = str(name).removeprefix("search_spaces/").removesuffix(".yaml").lower()
    if stem in built_in:
        return built_in[stem]
    suggestion = suggest_closest_name(stem, built_in)
    raise UserError(f"{name} is not a file, a built-in search or a preset. {suggestion}")


def check_inherited_learning_rate(inherited: Document, document: Mapping[str, ConfigEntry]) -> None:
    """Reject a change to or from Adadelta, whose rates are hundreds of times the others'."""
    rate, optimizer_entry = inherited.get("train.lr"), inherited.get("train.optimizer")
    entries = {key.removesuffix(".choice"): entry for key, entry in document.items()}
    if not rate or not rate.value or any(re.search(r"train\.lr(\.|$)", key) for key in entries):
        return
    base_optimizer = TrialSettings().train.optimizer
    if optimizer_entry:
        base_optimizer = validate_trial_value(optimizer_entry)
    for key, entry in entries.items():
        if not key.endswith("train.optimizer") or ".when." in key:
            continue
        for value in ensure_list(entry.value):
            optimizer = validate_trial_value(replace(entry, key="train.optimizer", value=value))
            if (optimizer == "adadelta") != (base_optimizer == "adadelta"):
                entry.raise_error(
                    f"{optimizer} would inherit train.lr={rate.value}, which is a learning rate "
                    f"for {base_optimizer}. Set train.lr too. train.lr=null gives each optimizer "
                    "its default."
                )


def load_preset_entries(entry: ConfigEntry, visited: tuple[Path, ...] = ()) -> Document:
    """Return the trial keys and `budget.epochs` that a preset sets or inherits."""
    name = str(entry.value)
    try:
        path = (
            PRESET_PATHS.get(name.lower()) or resolve_config_path(name, entry.directory).resolve()
        )
    except UserError:
        suggestion = suggest_closest_name(name, PRESET_PATHS)
        entry.raise_error(f"{name} is not a preset or a file. {suggestion}")
    if path in visited:
        entry.raise_error(f"{name} is its own base.")
    document = read_config_file(path)
    base = document.get("base", replace(entry, value=DEFAULT_BASE_PRESET))
    inherited = {} if base.value is None else load_preset_entries(base, (*visited, path))
    check_inherited_learning_rate(inherited, document)
    return inherited | {
        k: e for k, e in document.items() if is_trial_key(k) or k == "budget.epochs"
    }


def load_preset_values(entry: ConfigEntry) -> FlatConfig:
    """Return every setting of the preset that `entry` names, defaults included."""
    return TrialSettings().flatten_all() | validate_trial_values(load_preset_entries(entry))
