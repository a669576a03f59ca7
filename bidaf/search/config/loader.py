"""From a search file or preset, and overrides, to a validated `SearchConfig`."""

from dataclasses import replace
from pathlib import Path

from bidaf.data.settings import DEFAULT_VECTORS
from bidaf.data.source_specs import SYNTHETIC_TRAIN
from bidaf.errors import UserError, suggest_closest_name
from bidaf.runs.search_config import FixedConfig, SearchConfig, SearchSettings
from bidaf.search.config.components import COMPONENT_SECTIONS, parse_components
from bidaf.search.config.demo import (
    DEMO_LOCATION,
    DEMO_SUFFIX,
    apply_demo_settings,
    scale_adadelta_learning_rate,
)
from bidaf.search.config.overrides import Overrides, apply_overrides
from bidaf.search.config.presets import (
    DEFAULT_BASE_PRESET,
    check_inherited_learning_rate,
    load_preset_entries,
    resolve_config_path,
)
from bidaf.search.config.reader import (
    ConfigEntry,
    Document,
    ensure_list,
    get_section,
    read_config_file,
)
from bidaf.search.config.sections import parse_grid, parse_search_space
from bidaf.search.config.start_points import parse_start_points, parse_warm_start
from bidaf.search.config.validation import (
    check_key,
    resolve_entry_path,
    validate_entries,
    validate_trial_values,
)
from bidaf.search.keys import is_trial_key, list_search_keys, list_trial_keys
from bidaf.search.space import SearchSpace
from bidaf.settings import FlatConfig, load_plugins
from bidaf.storage.locations import PathOrUri

_GRID_SECTIONS = "grid", "variants", "seeds"
_SECTIONS = (
    "base",
    "vectors",
    "space",
    "start_from",
    "warm_start",
    *_GRID_SECTIONS,
    *COMPONENT_SECTIONS,
)


def _select_top_level_entries(document: Document) -> Document:
    """Return the entries that lie in no section, after checking their keys."""
    valid_keys = [*list_search_keys(), *list_trial_keys(), *_SECTIONS]
    entries = {k: entry for k, entry in document.items() if k.partition(".")[0] not in _SECTIONS}
    for key, entry in document.items():
        if key in entries or key.startswith(("base.", "seeds.", "start_from.", "warm_start.")):
            check_key(entry, valid_keys)
    return entries


def _check_space_conflicts(document: Document, search: SearchConfig) -> None:
    if search.warm_start and not search.space:
        document["warm_start"].raise_error("it needs a `space`.")
    for key, entry in document.items():
        if search.space and key.partition(".")[0] in _GRID_SECTIONS and entry.value:
            entry.raise_error(
                "a file has either a `space` to search, or a `grid`, `variants` and `seeds`."
            )
        if key in search.space and entry.location != DEMO_LOCATION:
            entry.raise_error("it is fixed here, and varied under `space` too.")


def _check_learning_rates(inherited: Document, document: Document) -> None:
    bases = [inherited]
    if presets := document.get("grid.preset"):
        bases = [load_preset_entries(replace(presets, value=name)) for name in presets.value]
    for base in bases:
        check_inherited_learning_rate(base, document)


def _parse_vectors(document: Document) -> dict[str, str]:
    vectors = dict(DEFAULT_VECTORS)
    for name in get_section(document, "vectors"):
        entry = resolve_entry_path(document[f"vectors.{name}"])
        if not isinstance(entry.value, str) or "." in name:
            entry.raise_error("expected a name without dots, and a known name or a file for it.")
        vectors[name] = entry.value
    return vectors


def check_vector_names(entry: ConfigEntry, vectors: dict[str, str]) -> None:
    """`entry` has a name, a list of names, or a choice of such lists."""
    for choice in ensure_list(entry.value):
        for name in ensure_list(choice):
            if name not in vectors:
                suggestion = suggest_closest_name(name, vectors)
                entry.raise_error(f"{name!r} is not named under `vectors`. {suggestion}")


def _parse_points(
    document: Document, search: SearchConfig, file_values: FlatConfig, overridden_keys: set[str]
) -> list[FixedConfig]:
    """Return the points of `start_from` if the search has a space, and otherwise of its grid."""
    start_points = []
    if start_from := document.get("start_from"):
        start_points = parse_start_points(start_from, search, file_values, overridden_keys)
        for point in start_points:
            vector_names = point.values.get("model.words.vectors", [])
            check_vector_names(replace(start_from, value=vector_names), search.vectors)
    if search.space:
        return start_points
    points = parse_grid(document, file_values)
    for point in points:
        point.values |= {key: value for key, value in file_values.items() if key in overridden_keys}
    # Overrides may have fixed a whole space, whose only point is then the base.
    if start_from and start_points and (points[0].params or any(p.values for p in start_points)):
        start_from.raise_error(
            "it needs a `space`. In a grid, list those configs under `variants`."
        )
    return points


def load_search(file: PathOrUri, overrides: Overrides = (), *, demo: bool = False) -> SearchConfig:
    """Read and validate a search file or preset.

    Args:
        file: A path, or the name of a built-in search or preset.
        overrides: `KEY=VALUE` strings, or a mapping from key to value.
        demo: Use the synthetic corpus, a small model and a small budget.

    Returns:
        The resolved search, which needs neither its file nor its presets.
    """
    path = resolve_config_path(file)
    return parse_search(read_config_file(path), path, overrides, demo=demo)


def parse_search(
    document: Document, path: Path, overrides: Overrides = (), *, demo: bool = False
) -> SearchConfig:
    """Return the search that `document` describes. `path` names it, in errors too."""
    load_plugins()
    if demo:
        apply_demo_settings(document)
    overridden_keys = apply_overrides(document, overrides)
    top_level = _select_top_level_entries(document)
    base = document.get("base", ConfigEntry("base", DEFAULT_BASE_PRESET, str(path), Path()))
    inherited = {} if base.value is None else load_preset_entries(base)
    search_entries = {k: e for k, e in (inherited | top_level).items() if not is_trial_key(k)}
    settings = validate_entries(
        SearchSettings, {key: resolve_entry_path(entry) for key, entry in search_entries.items()}
    )
    file_values = validate_trial_values(top_level)
    search = SearchConfig(
        **dict(settings),
        name=path.stem + (DEMO_SUFFIX if demo else ""),
        synthetic=settings.data.train == SYNTHETIC_TRAIN,
        vectors=_parse_vectors(document),
        fixed=validate_trial_values(inherited) | file_values,
        space=parse_search_space(document),
        warm_start=parse_warm_start(document),
    )
    _check_space_conflicts(document, search)
    points = _parse_points(document, search, file_values, overridden_keys)
    search = search.model_copy(update={"points": points} | parse_components(document, search))
    _check_learning_rates(inherited, document)
    for key, entry in (inherited | document).items():
        if "model.words.vectors" in key and not key.endswith((".log", ".when")):
            check_vector_names(entry, search.vectors)
    if demo:
        scale_adadelta_learning_rate(search)
    errors = [trial.find_validation_error() for trial in SearchSpace(search).list_data_variants()]
    if all(errors) or (any(errors) and not search.space):
        raise UserError(f"{path}: {next(filter(None, errors))}.")
    return search
