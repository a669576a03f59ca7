"""`retrain`: training a run's best configs again, as a grid over seeds that the run never used."""

import itertools
from collections.abc import Mapping
from pathlib import Path

from bidaf.data.preprocessing import Preprocessor
from bidaf.errors import NoEvaluatedTrialError, UserError
from bidaf.runs.reader import Run
from bidaf.runs.schema import Trial
from bidaf.runs.search_config import SearchConfig
from bidaf.search.api import execute_search
from bidaf.search.config.loader import parse_search
from bidaf.search.config.overrides import Overrides, format_overrides, parse_override_entries
from bidaf.search.config.presets import check_inherited_learning_rate
from bidaf.search.config.reader import to_document
from bidaf.search.config.sections import MAX_SEED_COUNT
from bidaf.search.executors.base import Executor
from bidaf.search.executors.ray.executor import RayTuneExecutor
from bidaf.search.inputs import check_inputs_unchanged
from bidaf.search.retraining_summary import Retraining, get_variant_name, summarize_retraining
from bidaf.search.space import to_canonical_json
from bidaf.search.trial_export import build_shared_config, rank_evaluated_trials
from bidaf.settings import FlatConfig
from bidaf.storage.locations import PathOrUri

_SEED_KEY = "train.seed"
_RESERVED_SECTIONS = "base", "space", "grid", "variants", "seeds", "start_from", "warm_start"


def _get_unseeded_settings(trial: Trial) -> FlatConfig:
    return {key: value for key, value in trial.settings.items() if key != _SEED_KEY}


def _select_top_trials(run: Run, count: int) -> list[Trial]:
    """Return the best trial of each of the best `count` configs, which differ in more than seed."""
    trials: dict[str, Trial] = {}
    for trial, _ in rank_evaluated_trials(run):
        if len(trials) < count and not trial.has_failed:
            trials.setdefault(to_canonical_json(_get_unseeded_settings(trial)), trial)
    if not trials:
        raise NoEvaluatedTrialError(f"Every evaluated trial of {run.directory} failed or diverged.")
    return list(trials.values())


def _build_grid(
    run: Run, trials: list[Trial], seed_count: int, overrides: Overrides
) -> SearchConfig:
    search, location = run.manifest.search, str(run.directory)
    entries = parse_override_entries(overrides)
    for key, entry in entries.items():
        if key == _SEED_KEY or key.partition(".")[0] in _RESERVED_SECTIONS:
            entry.raise_error("retrain takes its configs from --top, and its seeds from --seeds.")
    for trial in trials:
        check_inherited_learning_rate(to_document(trial.settings, location), entries)
    used_seeds = {trial.settings[_SEED_KEY] for trial in run.trials}
    fresh_seeds = itertools.filterfalse(used_seeds.__contains__, itertools.count())
    config = build_shared_config(run) | {
        "resources": search.resources.model_dump(),
        "keep_weights": search.keep_weights,
        "callbacks": search.callbacks,
        "seeds": list(itertools.islice(fresh_seeds, seed_count)),
        "variants": {get_variant_name(trial): _get_unseeded_settings(trial) for trial in trials},
    }
    return parse_search(to_document(config, location), Path(f"{run.name}-retrain.yaml"), overrides)


def execute_retraining(
    run: PathOrUri,
    overrides: Overrides,
    top: int,
    seeds: int,
    out: PathOrUri | None,
    executor: Executor,
    flags: tuple[str, ...] = (),
) -> Retraining:
    """Do the work of `retrain` on `executor`. `flags` are part of the command that resumes it."""
    if top < 1:
        raise UserError(f"top must be at least 1; got {top}.")
    if not 2 <= seeds <= MAX_SEED_COUNT:
        raise UserError(f"seeds must be from 2, for an interval, to {MAX_SEED_COUNT}; got {seeds}.")
    overrides = overrides if isinstance(overrides, Mapping) else list(overrides)
    source = Run(run)
    trials = _select_top_trials(source, top)
    grid = _build_grid(source, trials, seeds, overrides)
    check_inputs_unchanged(grid, Preprocessor(grid.data), source)
    command = ["python", "-m", "bidaf.search", "retrain", str(source.directory)]
    command += [*format_overrides(overrides), "--top", str(top), "--seeds", str(seeds), *flags]
    retrained = execute_search(grid, out or f"runs/{grid.name}", command, executor)
    return summarize_retraining(source, trials, retrained)


def retrain(
    run: PathOrUri,
    overrides: Overrides = (),
    *,
    top: int = 3,
    seeds: int = 3,
    out: PathOrUri | None = None,
    address: str | None = None,
) -> Retraining:
    """Train the best configs of a run over fresh seeds, on Ray, and compare them.

    The same call resumes it, and a larger `top` or `seeds` extends it.

    Args:
        run: The run directory of the search, a path or a URI.
        overrides: Changes to every config, such as `budget.epochs=10`.
        top: The number of configs. Trials that differ only in their seed count as one.
        seeds: The number of seeds for each config, at least 2.
        out: The new run directory, a path or a URI. The default is `runs/NAME-retrain`.
        address: The Ray cluster to join. The default is `RAY_ADDRESS`, or else a private Ray.

    Returns:
        A `Retraining`, with a row for each config.
    """
    flags = ("--address", address) if address else ()
    executor = RayTuneExecutor(address=address)
    return execute_retraining(run, overrides, top, seeds, out, executor, flags)
