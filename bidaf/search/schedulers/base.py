"""The interface of a scheduler."""

from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Any

from bidaf.runs.schema import Evaluation, Trial
from bidaf.search.registry import SCHEDULERS
from bidaf.search.state import SearchState

RankKey = tuple[float, ...]  # A greater key is better.
register_scheduler = SCHEDULERS.register


class Decision(Enum):
    """What a trial does next."""

    CONTINUE = auto()
    PAUSE = auto()
    STOP = auto()


class Scheduler(ABC):
    """Decides which trials continue. It is rebuilt from `state.trials` when a search resumes."""

    def __init__(self, settings: Any, state: SearchState) -> None:
        self.settings, self.state = settings, state

    def get_evaluation_epochs(self, steps_per_epoch: float) -> list[float]:
        """Return the epochs at which every trial is evaluated. `Evaluation.rung` indexes them."""
        return []

    @abstractmethod
    def on_trial_result(self, trial: Trial, evaluation: Evaluation | None) -> Decision:
        """Return the decision on `trial`, whose curve has just gained `evaluation` if it is given.

        It is also called every few seconds of training, and for waiting trials. A running trial
        pauses only at an evaluation, where it has a checkpoint.
        """

    def get_resume_order(self, trial: Trial) -> tuple[float, float]:
        """Return the sort key of a waiting trial: the least trained first, then the lowest NLL."""
        return self.state.get_trained_epochs(trial), trial.curve[-1].nll if trial.curve else 0

    def choose_trial_to_resume(self) -> Trial | None:
        """Return the first waiting trial whose decision is no longer PAUSE."""
        trials = sorted(self.state.waiting.values(), key=self.get_resume_order)
        return next((t for t in trials if self.on_trial_result(t, None) != Decision.PAUSE), None)

    def compute_rank_keys(self) -> dict[int, RankKey]:
        """Return a key for each trial that has a result, by number. Samplers learn from these."""
        objective, keys = self.state.config.objective, dict[int, RankKey]()
        for trial in self.state.trials:
            if trial.has_failed:
                keys[trial.number] = (0,)
            elif trial.state != "running" and (best := trial.get_best_evaluation(objective)):
                keys[trial.number] = 1, best.get_signed_metric(objective)
        return keys

    def estimate_remaining_epochs(self) -> float:
        """Return the epochs that all trials have yet to train, here with no early stopping."""
        state = self.state
        unfinished = [trial for trial in state.trials if trial.state == "running"]
        total_epochs = (len(unfinished) + state.unstarted_count) * state.config.budget.epochs
        return max(total_epochs - sum(map(state.get_trained_epochs, unfinished)), 0)


def create_scheduler(state: SearchState) -> Scheduler:
    """Return the scheduler that the config of `state` names."""
    config = state.config
    scheduler: Scheduler = SCHEDULERS.create(config.scheduler_name, config.scheduler_options, state)
    return scheduler
