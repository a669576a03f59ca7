"""Finding the points of `start_from` and `warm_start` that have not run yet."""

import heapq
import random

from bidaf.runs.schema import Trial
from bidaf.runs.search_config import FixedConfig, SearchConfig
from bidaf.search.space import SearchSpace, TrialConfig, make_random_suggester
from bidaf.settings import FlatConfig

_SAMPLE_ATTEMPTS = 20


def _get_effective_values(point: FixedConfig, config: TrialConfig) -> FlatConfig:
    return {
        key: value for key, value in config.settings.flatten_active().items() if key in point.values
    }


def list_warm_start_points(search: SearchConfig, count: int) -> list[FixedConfig]:
    """Return the nearest point in the space to each of the best `count` trials of each run."""
    best_values = (
        search.clip_to_space(config.params)
        for configs in search.warm_start_trials.values()
        for config in heapq.nlargest(count, configs, key=lambda config: config.rank)
    )
    return [FixedConfig(params=values, values=values) for values in best_values]


def list_pending_configs(
    space: SearchSpace, points: list[FixedConfig], trials: list[Trial], seed: int
) -> list[TrialConfig]:
    """Return a config for each of `points` that none of `trials` has run."""
    unmatched, pending = list(trials), []
    for index, point in enumerate(points):
        suggest = make_random_suggester(random.Random(f"{seed} {index}"))
        # The sampled settings must not deactivate a setting that the point states.
        samples = (space.sample_config(suggest, point.values) for _ in range(_SAMPLE_ATTEMPTS))
        config = max(samples, key=lambda config: len(_get_effective_values(point, config)))
        values = _get_effective_values(point, config).items()
        if match := next((trial for trial in unmatched if values <= trial.settings.items()), None):
            unmatched.remove(match)
        else:
            pending.append(config)
    return pending
