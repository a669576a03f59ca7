"""The sampler of a file with no `space`."""

import random
from collections.abc import Iterator
from functools import cached_property

from bidaf.search.samplers.base import Sampler
from bidaf.search.space import TrialConfig, to_canonical_json


class GridSampler(Sampler):
    """Runs the grid points in order, even if two points have equal settings."""

    @cached_property
    def start_configs(self) -> list[TrialConfig]:
        return []

    def propose(self, rng: random.Random) -> None:
        """Return None, since nothing lies outside the grid."""

    @cached_property
    def _pending_configs(self) -> Iterator[TrialConfig]:
        labels = {to_canonical_json(t.params) for t in self.state.trials if not t.is_added}
        points = self.state.config.points
        pending = (point for point in points if to_canonical_json(point.params) not in labels)
        return self.iter_within_limits(map(self.space.resolve_grid_point, pending))

    def ask(self, trial_number: int) -> TrialConfig | None:
        return next(self._pending_configs, None)
