"""Steering a search from another process, whether or not it is running: `add` and `stop`."""

import time

from bidaf.data.preprocessing import Preprocessor
from bidaf.errors import UserError
from bidaf.runs.reader import Run
from bidaf.runs.requests import AddRequest
from bidaf.runs.search_config import FixedConfig, SearchConfig
from bidaf.search.config.loader import check_vector_names
from bidaf.search.config.overrides import Overrides, parse_override_entries
from bidaf.search.config.presets import check_inherited_learning_rate
from bidaf.search.config.reader import Document, to_document
from bidaf.search.config.validation import validate_trial_value
from bidaf.search.inputs import check_inputs_unchanged
from bidaf.search.keys import list_search_keys
from bidaf.search.pretrained import resolve_pretrained_settings
from bidaf.search.required_assets import get_asset_keys, get_required_assets, prepare_assets
from bidaf.search.sizing import ModelSizer
from bidaf.search.space import SearchSpace
from bidaf.settings import FlatConfig, load_plugins
from bidaf.storage.locations import PathOrUri
from bidaf.train.settings import TrialSettings


def _validate_values(entries: Document, start_values: FlatConfig, run: Run) -> FlatConfig:
    for key, entry in entries.items():
        if key in list_search_keys() or key.startswith(("vectors.", "space.", "grid.")):
            entry.raise_error("it applies to the whole search. Give only model and train keys.")
    values = {key: validate_trial_value(entry) for key, entry in entries.items()}
    if vectors_entry := entries.get("model.words.vectors"):
        check_vector_names(vectors_entry, run.manifest.search.vectors)
    check_inherited_learning_rate(to_document(start_values, str(run.directory)), entries)
    return values


def _store_assets(run: Run, search: SearchConfig, settings: TrialSettings) -> dict[str, str]:
    """Prepare what the run lacks for `settings`, and return all their asset keys by role."""
    keys = run.manifest.assets
    if not set(get_required_assets(settings).values()) <= keys.keys():
        preprocessor = Preprocessor(search.data)
        check_inputs_unchanged(search, preprocessor, run)
        keys = prepare_assets(search, preprocessor, keys)
        for name in keys.keys() - run.manifest.assets.keys():
            run.assets.put(preprocessor.cache.get(keys[name]))
    return get_asset_keys(settings, keys)


def _select_params(search: SearchConfig, active: FlatConfig) -> FlatConfig:
    """Return the values of the space's keys, and of each other key that differs from the base."""
    base = SearchSpace(search).resolve_settings({}).flatten_all()
    changed = {key: value for key, value in active.items() if value != base.get(key, ...)}
    return search.select_space_values(active) | changed


def add_trial(run: PathOrUri, overrides: Overrides = (), *, trial: int | None = None) -> FlatConfig:
    """Queue a config, which the run's next free worker takes. It is in addition to `budget.trials`.

    Args:
        run: The run directory, a path or a URI. Its search may be running.
        overrides: Model and training keys, as `KEY=VALUE` strings or a mapping from key to value.
            They may lie outside the space.
        trial: The trial that all other settings come from. The default is the search's base.

    Returns:
        The params of the queued trial, by dotted key.
    """
    load_plugins()
    recorded = Run(run)
    search, entries = recorded.manifest.search, parse_override_entries(overrides)
    start_values = search.fixed
    if trial is not None:
        settings_of_trial = recorded.read_trial(trial).settings
        start_values = start_values | search.select_space_values(settings_of_trial)
        start_values |= settings_of_trial
    values = _validate_values(entries, start_values, recorded)
    point = FixedConfig(params={}, values=start_values | values)
    single_search = resolve_pretrained_settings(
        search.model_copy(update={"space": {}, "points": [point]}), search.parents
    )
    settings = SearchSpace(single_search).resolve_settings(point.values)
    if error := settings.find_validation_error():
        raise UserError(f"The config is invalid: {error}.")
    active = settings.flatten_active()
    for key, value in values.items():
        if active.get(key, False if key.endswith(".enabled") else ...) != value:
            entries[key].raise_error("it has no effect, given the config's other settings.")
    if duplicate := next((other for other in recorded.trials if other.settings == active), None):
        raise UserError(
            f"Trial {duplicate.number} has this config. To repeat it, give another train.seed."
        )
    assets = _store_assets(recorded, single_search, settings)
    size = ModelSizer(recorded).compute_size(settings, assets) if search.limits.is_set else None
    if excess := search.limits.describe_excess(size):
        raise UserError(f"The model is too large: {excess}.")
    params = _select_params(search, active)
    recorded.requests.request_add(
        AddRequest(time=time.time(), params=params, settings=active, assets=assets)
    )
    return params


def stop_trial(run: PathOrUri, trial: int) -> str:
    """End an unfinished trial for good. It retains its curve and its best checkpoint.

    Args:
        run: The run directory, a path or a URI. If its search is running, that frees the trial's
            worker within seconds, or once an evaluation in progress is done.
        trial: The trial's number.

    Returns:
        The trial's state: `stopped`, or the one in which it had already ended.
    """
    recorded = Run(run)
    if (state := recorded.read_trial(trial).state) != "running":
        return state
    recorded.requests.request_stop(trial)
    return "stopped"
