"""`warm_start`: what a new run takes from the trials of earlier runs."""

from bisect import bisect_left, bisect_right

from bidaf.errors import UserError
from bidaf.runs.reader import Run
from bidaf.runs.search_config import RankedConfig, SearchConfig
from bidaf.search.schedulers import create_scheduler
from bidaf.search.state import SearchState


def _load_ranked_configs(location: str, search: SearchConfig) -> list[RankedConfig]:
    run = Run(location)
    keys = create_scheduler(SearchState.from_run(run)).compute_rank_keys()
    if not run.rank_trials() or not keys:
        raise UserError(f"No trial of {location} has a result yet.")
    order = sorted(keys.values())
    return [
        RankedConfig(
            params=search.select_space_values(trial.settings),
            rank=(bisect_left(order, key) + bisect_right(order, key)) / 2 / len(order),
        )
        for trial in run.trials
        if (key := keys.get(trial.number))
    ]


def load_warm_start(search: SearchConfig) -> SearchConfig:
    """Return `search` with the ranked trials of the runs that its `warm_start` names."""
    try:
        trials = {run: _load_ranked_configs(run, search) for run in search.warm_start}
    except UserError as error:
        raise UserError(f"warm_start: {error}") from error
    return search.model_copy(update={"warm_start_trials": trials})


def restore_warm_start(search: SearchConfig, recorded: SearchConfig) -> SearchConfig:
    """Return `search` with the trials that were loaded when its run was created."""
    trials = {
        location: [
            config.model_copy(
                update={"params": {k: v for k, v in config.params.items() if k in search.space}}
            )
            for config in configs
        ]
        for location, configs in recorded.warm_start_trials.items()
    }
    return search.model_copy(
        update={"warm_start": recorded.warm_start, "warm_start_trials": trials}
    )
