"""A search's progress: a live table on a terminal, and log lines elsewhere."""

import logging
import sys
import time
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from bidaf.formatting import format_params, format_scores, replace_control_characters
from bidaf.log import get_logger
from bidaf.runs.reader import Run
from bidaf.runs.schema import Evaluation, Trial
from bidaf.search.callbacks.base import Callback
from bidaf.search.state import SearchState
from bidaf.search.status import build_trial_tables, format_error_line, format_status_line
from bidaf.search.trial_logs import format_logs_hint

logger = get_logger(__name__)

_LIVE_INTERVAL_SECONDS, _LOG_INTERVAL_SECONDS = 1.0, 60.0


class ProgressCallback(Callback):
    """Shows nothing but failures if the `bidaf` logger's level is above INFO."""

    def __init__(self, settings: Any, run: Run, state: SearchState) -> None:
        super().__init__(settings, run, state)
        self._live = None
        self._next_refresh_time = time.monotonic() + _LOG_INTERVAL_SECONDS
        if sys.stderr.isatty() and logger.isEnabledFor(logging.INFO):
            self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)
            self._next_refresh_time = 0

    def _log_trial(self, trial: Trial) -> None:
        status = "paused" if trial.number in self.state.waiting else trial.state
        if trial.error:
            logger.warning(f"{format_error_line(trial)}\n{format_logs_hint(self.run, trial)}")
        elif self._live:
            return
        elif trial.curve:
            last = trial.curve[-1]
            logger.info(
                f"trial {trial.number} {status} at epoch {last.epochs:.2f}: "
                f"{format_scores(last.model_dump())} (training {last.train_nll:.3f})"
            )
        else:
            line = f"trial {trial.number} starts: {format_params(trial.params)}"
            logger.info(line.removesuffix(": "))

    def on_trial_start(self, trial: Trial) -> None:
        self._log_trial(trial)

    def on_trial_result(self, trial: Trial, evaluation: Evaluation) -> None:
        if trial.state == "running":
            self._log_trial(trial)

    def on_trial_end(self, trial: Trial) -> None:
        self._log_trial(trial)

    def on_poll(self) -> None:
        if time.monotonic() < self._next_refresh_time:
            return
        interval = _LIVE_INTERVAL_SECONDS if self._live else _LOG_INTERVAL_SECONDS
        self._next_refresh_time = time.monotonic() + interval
        status_line = format_status_line(self.run, self.state)
        if self._live:
            heading = Text(replace_control_characters(status_line))
            self._live.start()
            tables = build_trial_tables(self.run, self.state, self._live.console.width)
            self._live.update(Group(heading, *tables), refresh=True)
        else:
            logger.info(status_line)

    def close(self) -> None:
        if self._live:
            self._live.stop()
