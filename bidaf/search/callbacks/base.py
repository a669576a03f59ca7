"""The interface of a callback, and the list that isolates a search from its callbacks' errors."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from bidaf.log import get_logger
from bidaf.runs.reader import Run
from bidaf.runs.schema import Evaluation, StepMetrics, Trial
from bidaf.search.registry import CALLBACKS, DEFAULT_CALLBACKS
from bidaf.search.state import SearchState

logger = get_logger(__name__)

register_callback = CALLBACKS.register


class Callback:
    """Observes a search in the driver, after each change is on record. It must change nothing."""

    def __init__(self, settings: Any, run: Run, state: SearchState) -> None:
        self.settings, self.run, self.state = settings, run, state

    def on_trial_start(self, trial: Trial) -> None:
        """Called when a trial starts or resumes."""

    def on_trial_steps(self, trial: Trial, steps: Sequence[StepMetrics]) -> None:
        """Called every few seconds of training, with a sample of its steps. No record has those."""

    def on_trial_result(self, trial: Trial, evaluation: Evaluation) -> None:
        """Called for each evaluation."""

    def on_trial_end(self, trial: Trial) -> None:
        """Called when a trial has completed, stopped, diverged or failed."""

    def on_poll(self) -> None:
        """Called frequently while trials run."""

    def on_search_end(self) -> None:
        """Called when the search has finished or was interrupted, unless its storage failed."""

    def close(self) -> None:
        """Called last, however the search ends."""


class CallbackList(Callback):
    """The default callbacks and those of `callbacks`. An error in one is only logged."""

    def __init__(self, run: Run, state: SearchState) -> None:
        super().__init__(None, run, state)
        self._callbacks: dict[str, Callback] = {}
        self._logged_errors: set[tuple[str, str]] = set()
        defaults: dict[str, dict[str, Any] | None] = {name: {} for name in DEFAULT_CALLBACKS}
        for name, options in (defaults | state.config.callbacks).items():
            if options is not None:
                with self._log_errors(name, "__init__"):
                    self._callbacks[name] = CALLBACKS.create(name, options, run, state)

    @contextlib.contextmanager
    def _log_errors(self, name: str, method_name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if (name, method_name) not in self._logged_errors:
                self._logged_errors.add((name, method_name))
                logger.warning(f"The callback {name} failed in {method_name}: {error!r}")

    def _dispatch(self, method_name: str, *arguments: Any) -> None:
        for name, callback in self._callbacks.items():
            with self._log_errors(name, method_name):
                getattr(callback, method_name)(*arguments)

    def on_trial_start(self, trial: Trial) -> None:
        self._dispatch("on_trial_start", trial)

    def on_trial_steps(self, trial: Trial, steps: Sequence[StepMetrics]) -> None:
        self._dispatch("on_trial_steps", trial, steps)

    def on_trial_result(self, trial: Trial, evaluation: Evaluation) -> None:
        self._dispatch("on_trial_result", trial, evaluation)

    def on_trial_end(self, trial: Trial) -> None:
        self._dispatch("on_trial_end", trial)

    def on_poll(self) -> None:
        self._dispatch("on_poll")

    def on_search_end(self) -> None:
        self._dispatch("on_search_end")

    def close(self) -> None:
        self._dispatch("close")
