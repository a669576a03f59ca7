"""The state of a search. The controller changes it, and all other components only read it."""

import math
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bidaf.runs.reader import Run
from bidaf.runs.requests import AddRequest
from bidaf.runs.schema import Trial, TrialUsage
from bidaf.runs.search_config import SearchConfig

if TYPE_CHECKING:
    from bidaf.search.sizing import ModelSizer


@dataclass
class SearchState:
    """What samplers, schedulers and callbacks know of a search.

    Attributes:
        config: The resolved search file.
        rungs: The epochs at which the scheduler has every trial evaluated.
        trials: All trials so far, by number.
        waiting: The unfinished trials that have no worker, by number.
        epochs: How far each unfinished trial has trained, by number.
        usage: The speed, memory and device of each unfinished trial, by number.
        queue: The configs of `add` that have not started, oldest first.
        added_count: How many of `trials` came from `add`.
        sizer: Computes the size of a config's model. None where there is no prepared data.
    """

    config: SearchConfig
    rungs: list[float] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    waiting: dict[int, Trial] = field(default_factory=dict)
    epochs: dict[int, float] = field(default_factory=dict)
    usage: dict[int, TrialUsage] = field(default_factory=dict)
    queue: list[AddRequest] = field(default_factory=list)
    added_count: int = 0
    sizer: "ModelSizer | None" = None
    is_space_exhausted: bool = False
    previous_seconds: float = 0.0  # Before this process resumed the search.
    start_time: float = field(default_factory=time.monotonic)

    @classmethod
    def from_run(cls, run: Run) -> "SearchState":
        """Return the recorded state, in which every unfinished trial is waiting."""
        waiting = {trial.number: trial for trial in run.trials if trial.state == "running"}
        epochs = {
            number: max([run.progress.epochs.get(number, 0), *(e.epochs for e in trial.curve)])
            for number, trial in waiting.items()
        }
        return cls(
            run.manifest.search,
            run.manifest.rungs,
            run.trials,
            waiting,
            epochs,
            usage={n: usage for n, usage in run.progress.usage.items() if n in waiting},
            queue=run.requests.list_pending_adds(run.trials),
            added_count=sum(trial.is_added for trial in run.trials),
            previous_seconds=run.progress.seconds,
        )

    @property
    def elapsed_seconds(self) -> float:
        """The wall time of the search, over all resumes."""
        return self.previous_seconds + time.monotonic() - self.start_time

    @property
    def remaining_seconds(self) -> float:
        """What is left of `budget.hours`, which may be infinite."""
        return 3600 * (self.config.budget.hours or math.inf) - self.elapsed_seconds

    @property
    def unsampled_count(self) -> int:
        """How many more trials the sampler may propose. Added trials do not use up the budget."""
        count = self.config.max_trials + self.added_count - len(self.trials)
        return 0 if self.is_space_exhausted else max(count, 0)

    @property
    def unstarted_count(self) -> int:
        """How many more trials the search may start."""
        return self.unsampled_count + len(self.queue)

    def get_trained_epochs(self, trial: Trial) -> float:
        """Return how far `trial` has trained."""
        return self.epochs.get(trial.number, trial.curve[-1].epochs if trial.curve else 0.0)
