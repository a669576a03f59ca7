"""The interface of an executor."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Protocol

from bidaf.runs.schema import TrialResult
from bidaf.search.controller import SearchController
from bidaf.train.task import TrialTask


class Runner(Protocol):
    """Trains one trial."""

    def run_interval(self) -> TrialResult:
        """Train for a few seconds, or through the next evaluation, and return the result."""


# Takes a task and a thread count. Leaving the context saves an unfinished trial's state.
RunnerFactory = Callable[[TrialTask, int], contextlib.AbstractContextManager[Runner]]


@contextlib.contextmanager
def open_trial_runner(task: TrialTask, thread_count: int) -> Iterator[Runner]:
    """The default runner factory. Only the process that calls it imports torch."""
    from bidaf.runtime.threads import limit_threads
    from bidaf.train.trial_runner import TrialRunner

    with limit_threads(thread_count):
        runner = TrialRunner(task)
        yield runner
        runner.close()  # Not after an exception, which may have interrupted a step.


class Executor(ABC):
    """Runs a controller's tasks, and delivers their results to it."""

    def __init__(self, open_runner: RunnerFactory = open_trial_runner) -> None:
        self.open_runner = open_runner

    @abstractmethod
    def run(self, controller: SearchController) -> None:
        """Return when the controller is finished and no runner is left.

        A UserError from the controller goes to its `abort`, so that the run is closed in order.
        """
