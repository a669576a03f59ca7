"""Checking that a search is the one that a run records, and matching it to that record."""

from collections.abc import Iterator

from bidaf.errors import UserError
from bidaf.formatting import format_params
from bidaf.runs.reader import Run
from bidaf.runs.search_config import SearchConfig
from bidaf.search.config.demo import DEMO_SUFFIX, DEMO_VECTORS
from bidaf.search.inputs import list_input_sources
from bidaf.search.revisions import format_distribution
from bidaf.search.space import SearchSpace, to_canonical_json
from bidaf.settings import FlatConfig

_MUTABLE_KEY_PREFIXES = (
    *("name", "budget.trials", "budget.hours", "asha.pause", "asha.finalists", "resources."),
    *("keep_weights", "callbacks", "limits.", "warm_start"),
)
_SEPARATELY_COMPARED_KEYS = "vectors", "space", "points", "fixed", "parents"
# An epoch is one pass over this fraction, so its range determines what a rung's scores mean.
_IMMUTABLE_SPACE_KEY = "train.fraction"


def restore_demo_vectors(search: SearchConfig, run: Run) -> SearchConfig:
    """Return `search` with the vectors of a demo run of release 0.7.0, which came from gensim."""
    if not (search.name.endswith(DEMO_SUFFIX) and run.manifest.versions["bidaf"] == "0.7.0"):
        return search
    recorded = run.manifest.search.vectors
    vectors = {n: recorded.get(n, s) if s == DEMO_VECTORS else s for n, s in search.vectors.items()}
    return search.model_copy(update={"vectors": vectors})


def restore_grid_order(search: SearchConfig, run: Run) -> SearchConfig:
    """Return `search` with its new grid points last, as a point's index is its trial's number."""
    if search.space:
        return search
    indices = {to_canonical_json(p.params): i for i, p in enumerate(run.manifest.search.points)}
    points = sorted(
        search.points, key=lambda point: indices.get(to_canonical_json(point.params), len(indices))
    )
    return search.model_copy(update={"points": points})


def _flatten_immutable_values(
    search: SearchConfig, fingerprints: dict[str, str], varied_keys: set[str]
) -> FlatConfig:
    """Return what may not change. An input counts by its fingerprint, wherever it is now."""
    excluded = *_MUTABLE_KEY_PREFIXES, *_SEPARATELY_COMPARED_KEYS
    values = {k: value for k, value in search.flatten_all().items() if not k.startswith(excluded)}
    if distribution := search.space.get(_IMMUTABLE_SPACE_KEY):
        values[f"space.{_IMMUTABLE_SPACE_KEY}"] = format_distribution(distribution)
    # Of a grid only the points count, as their presets may replace all of the base.
    base = SearchSpace(search).resolve_settings({}).flatten_all() if search.space else {}
    return values | {k: value for k, value in base.items() if k not in varied_keys} | fingerprints


def _list_changed_keys(old: FlatConfig, new: FlatConfig) -> list[str]:
    return [key for key in sorted(old.keys() | new.keys()) if old.get(key) != new.get(key)]


def _iter_value_changes(run: Run, search: SearchConfig, inputs: dict[str, str]) -> Iterator[str]:
    varied_keys = {*run.manifest.search.space, *search.space}
    old = _flatten_immutable_values(run.manifest.search, run.manifest.inputs, varied_keys)
    new = _flatten_immutable_values(search, inputs, varied_keys)
    # Only a new grid point or choice, or a changed point of `start_from`, reads these.
    optional_keys = {k for k in inputs.keys() ^ run.manifest.inputs if not k.startswith("data.")}
    old_names, new_names = (
        old | list_input_sources(run.manifest.search),
        new | list_input_sources(search),
    )
    for key in _list_changed_keys(old, new):
        if key in optional_keys:
            continue
        if old_names.get(key) == new_names.get(key):
            yield f"{key}: the content of {old_names[key]} has changed"
        else:
            yield f"{key}: was {old_names.get(key)}, is now {new_names.get(key)}"


def _list_grid_changes(recorded: SearchConfig, search: SearchConfig) -> list[str]:
    """Return how the first grid point that differs does so."""
    old_space, new_space = SearchSpace(recorded), SearchSpace(search)
    for index, point in enumerate(recorded.points):
        name = format_params(point.params)
        if index >= len(search.points) or search.points[index].params != point.params:
            return [f"grid: it no longer has the point {name or 'of the base'}"]
        old = old_space.resolve_settings(point.values).flatten_all()
        new = new_space.resolve_settings(search.points[index].values).flatten_all()
        if keys := _list_changed_keys(old, new):
            suffix = f", in {name}" if name else ""
            return [f"{key}: was {old.get(key)}, is now {new.get(key)}{suffix}" for key in keys]
    return []


def check_resumable(run: Run, search: SearchConfig, inputs: dict[str, str]) -> None:
    """Raise UserError, naming each difference, unless `search` resumes or extends `run`."""
    if bool(search.space) != run.is_adaptive:
        changes = [
            "space: it had one, and has none now" if run.is_adaptive else "space: it had none"
        ]
    else:
        changes = list(_iter_value_changes(run, search, inputs))
        changes += [] if search.space else _list_grid_changes(run.manifest.search, search)
    if changes:
        advice = " A new run can begin from this one's results, with warm_start."
        raise UserError(
            f"{run.directory} has a different search:\n  "
            + "\n  ".join(changes)
            + "\nGive another --out, or undo the change to resume."
            + (advice if search.space else "")
        )
