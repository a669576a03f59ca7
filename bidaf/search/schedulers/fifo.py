"""The scheduler of grids, and of searches without early stopping."""

from bidaf.runs.schema import Evaluation, Trial
from bidaf.search.schedulers.base import Decision, Scheduler


class FifoScheduler(Scheduler):
    """Runs every trial to its full length."""

    def on_trial_result(self, trial: Trial, evaluation: Evaluation | None) -> Decision:
        return Decision.CONTINUE
