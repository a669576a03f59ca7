"""Random search."""

from random import Random

from bidaf.search.samplers.base import Sampler
from bidaf.search.space import TrialConfig


class RandomSampler(Sampler):
    """Samples each setting independently, from its distribution."""

    def propose(self, rng: Random) -> TrialConfig | None:
        return next(self.iter_random_configs(rng), None)
