"""The interface of a tuning problem, and the protocol that all problems share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from bidaf.runs.search_config import Distribution
from bidaf.settings import FlatConfig

# Schedulers see these epochs. A problem of another length maps them to the same fractions.
FIRST_RUNG, REDUCTION_FACTOR, MAX_EPOCHS = 2, 3, 50
EVALUATION_EPOCHS = (*(FIRST_RUNG * REDUCTION_FACTOR**rung for rung in range(3)), MAX_EPOCHS)


class CurvePoint(NamedTuple):
    """One evaluation of a trial."""

    compute: float  # Cumulative, with evaluations. The unit is the problem's mean full trial.
    loss: float  # Not finite if the trial has diverged.


# Returns the points of a config at `EVALUATION_EPOCHS`, or None if no config is left.
CurveLookup = Callable[[FlatConfig], list[CurvePoint] | None]


class Problem(ABC):
    """A search space with a learning curve for each config."""

    space: dict[str, Distribution]
    # Of the finite final losses of random configs.
    best_loss: float
    median_loss: float
    worst_loss: float  # At any epoch.

    @abstractmethod
    def create_lookup(self) -> CurveLookup:
        """Return the source of curves for one search."""

    def compute_regret(self, loss: float) -> float:
        """Return `loss` on a scale where the best final loss is 0 and the median is 1."""
        return (min(loss, self.worst_loss) - self.best_loss) / (self.median_loss - self.best_loss)
