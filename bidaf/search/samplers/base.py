"""The interface of a sampler."""

import itertools
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from bidaf.formatting import format_params
from bidaf.log import get_logger
from bidaf.runs.schema import Trial
from bidaf.search.registry import SAMPLERS
from bidaf.search.samplers.start_points import list_pending_configs, list_warm_start_points
from bidaf.search.schedulers import Scheduler
from bidaf.search.space import SearchSpace, TrialConfig, make_random_suggester, to_canonical_json
from bidaf.settings import unflatten_dict
from bidaf.train.settings import TrialSettings

logger = get_logger(__name__)

_RANDOM_ATTEMPTS = 50
# Few configs may lie within `limits`, in a space that is too large to enumerate.
_LIMITED_ATTEMPTS = 2000
register_sampler = SAMPLERS.register


class Sampler(ABC):
    """Proposes configs. When a search resumes, a new instance is told every recorded trial.

    A subclass implements `propose`. `ask` runs `start_from` first, and repeats no config.
    """

    # How many of the best trials of each `warm_start` run follow the points of `start_from`.
    warm_start_point_count = 1

    def __init__(self, settings: Any, scheduler: Scheduler) -> None:
        self.settings, self.scheduler, self.state = settings, scheduler, scheduler.state
        self.space = SearchSpace(self.state.config)
        self._config_keys: set[str] = set()
        self._trial_numbers: set[int] = set()

    @abstractmethod
    def propose(self, rng: random.Random) -> TrialConfig | None:
        """Return a config, or None if there is none. `rng` is seeded by the trial's number."""

    def tell(self, trial: Trial) -> None:
        """Take note of a trial when it starts, at each evaluation, and when it ends."""
        if trial.number not in self._trial_numbers:
            self._trial_numbers.add(trial.number)
            # Validation adds the settings that an older release's record lacks.
            settings = TrialSettings.model_validate(unflatten_dict(trial.settings))
            self._config_keys.add(to_canonical_json(settings.flatten_active()))

    def describe_excess(self, config: TrialConfig) -> str | None:
        """Return how the model of a valid `config` exceeds `limits`, or None if it does not."""
        limits, sizer = self.state.config.limits, self.state.sizer
        if not (sizer and limits.is_set):
            return None
        return limits.describe_excess(sizer.compute_size(config.settings))

    def _is_untried(self, config: TrialConfig) -> bool:
        key = to_canonical_json(config.settings.flatten_active())
        return key not in self._config_keys and not config.settings.find_validation_error()

    def is_new(self, config: TrialConfig) -> bool:
        """Return True if `config` is valid and within `limits`, and no trial has had it."""
        return self._is_untried(config) and not self.describe_excess(config)

    def iter_random_configs(self, rng: random.Random) -> Iterator[TrialConfig]:
        """Yield new configs: random ones, then by enumeration all that are left."""
        suggest, is_limited = make_random_suggester(rng), self.state.config.limits.is_set
        attempts = range(_LIMITED_ATTEMPTS if is_limited else _RANDOM_ATTEMPTS)
        sampled = (self.space.sample_config(suggest) for _ in attempts)
        max_count = _LIMITED_ATTEMPTS + len(self.state.trials) if is_limited else None
        enumerated = itertools.islice(self.space.iter_all_configs(rng), max_count)
        return filter(self.is_new, itertools.chain(sampled, enumerated))

    def iter_within_limits(self, configs: Iterable[TrialConfig]) -> Iterator[TrialConfig]:
        """Yield the `configs` that lie within `limits`, and log each of the others."""
        for config in configs:
            if excess := self.describe_excess(config):
                logger.warning(f"Skipping {format_params(config.params) or 'the base'}: {excess}.")
            else:
                yield config

    @cached_property
    def start_configs(self) -> list[TrialConfig]:
        """The points of `start_from` and `warm_start` that have not run."""
        search = self.state.config
        points = search.points + list_warm_start_points(search, self.warm_start_point_count)
        pending = list_pending_configs(self.space, points, self.state.trials, search.seed)
        return list(self.iter_within_limits(filter(self._is_untried, pending)))

    def ask(self, trial_number: int) -> TrialConfig | None:
        """Return a config that no trial has had, or None if the space is exhausted."""
        while self.start_configs:
            if self.is_new(start_config := self.start_configs.pop(0)):
                return start_config
        rng = random.Random(f"{self.state.config.seed} {trial_number}")
        config = self.propose(rng)
        if config is None or self.is_new(config):
            return config
        return next(self.iter_random_configs(rng), None)
