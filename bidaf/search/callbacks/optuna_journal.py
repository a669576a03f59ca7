"""`optuna.log`, a copy of the search for optuna-dashboard."""

import time
from typing import TYPE_CHECKING, Any

from bidaf.runs.reader import Run
from bidaf.runs.schema import Evaluation, Trial
from bidaf.search.callbacks.base import Callback
from bidaf.search.state import SearchState

if TYPE_CHECKING:
    from bidaf.search.optuna_journal import OptunaJournal

_MIN_INTERVAL_SECONDS, _MAX_TIME_FRACTION = 2.0, 0.02


class OptunaJournalCallback(Callback):
    """Updates the journal every few seconds, if a trial has changed, and when the search ends."""

    def __init__(self, settings: Any, run: Run, state: SearchState) -> None:
        super().__init__(settings, run, state)
        self._journal: OptunaJournal | None = None
        self._has_changed, self._next_write_time = True, 0.0

    def _write_journal(self) -> None:
        if not self.state.config.space:
            return
        from bidaf.search.optuna_journal import OptunaJournal

        self._journal = self._journal or OptunaJournal(self.run.directory, self.state.config)
        start_time = time.monotonic()
        try:
            self._journal.update(self.state.trials)
            self._has_changed = False
        finally:
            interval = (time.monotonic() - start_time) / _MAX_TIME_FRACTION
            self._next_write_time = time.monotonic() + max(interval, _MIN_INTERVAL_SECONDS)

    def on_trial_start(self, trial: Trial) -> None:
        self._has_changed = True

    def on_trial_result(self, trial: Trial, evaluation: Evaluation) -> None:
        self._has_changed = True

    def on_trial_end(self, trial: Trial) -> None:
        self._has_changed = True

    def on_poll(self) -> None:
        if self._has_changed and time.monotonic() >= self._next_write_time:
            self._write_journal()

    def on_search_end(self) -> None:
        self._write_journal()
