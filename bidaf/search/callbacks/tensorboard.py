"""TensorBoard events, in each trial's directory."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bidaf.formatting import format_value
from bidaf.runs.reader import Run
from bidaf.runs.schema import Evaluation, StepMetrics, Trial
from bidaf.search.callbacks.base import Callback
from bidaf.search.callbacks.scalars import get_evaluation_scalars, get_step_scalars
from bidaf.search.state import SearchState

# Steps are buffered for a tenth of the trial's time so far, so that a long trial has few files.
_BUFFER_FRACTION, _MIN_BUFFER_SECONDS, _MAX_BUFFER_SECONDS = 0.1, 10.0, 300.0


@dataclass
class _Buffer:
    flush_time: float
    events: list[Any] = field(default_factory=list)


def _create_hparams_event(trial: Trial) -> Any:
    """Return only the session's start. TensorBoard then infers its columns from all trials."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import hparams

    values = {
        key: value if isinstance(value, int | float) else format_value(value) or "null"
        for key, value in (trial.params or trial.settings).items()
    }
    _, session_start, _ = hparams(values, {})
    return Event(summary=session_start)


def _serialize_events(events: list[Any]) -> bytes:
    from tensorboardX.event_file_writer import EventsWriter

    with tempfile.TemporaryDirectory() as temporary_directory:
        writer = EventsWriter(f"{temporary_directory}/events")
        for event in events:
            writer.write_event(event)
        writer.close()
        return next(Path(temporary_directory).iterdir()).read_bytes()


class TensorBoardCallback(Callback):
    """Writes a new event file at each flush: TensorBoard would not reread one that is replaced."""

    def __init__(self, settings: Any, run: Run, state: SearchState) -> None:
        super().__init__(settings, run, state)
        self._buffers: dict[str, _Buffer] = {}  # By the trial's directory.
        self._described_numbers: set[int] = set()

    def _add_scalars(self, trial: Trial, examples: int, scalars: dict[str, float]) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.proto.summary_pb2 import Summary

        seconds = min(
            max(_BUFFER_FRACTION * trial.seconds, _MIN_BUFFER_SECONDS), _MAX_BUFFER_SECONDS
        )
        buffer = self._buffers.setdefault(trial.directory, _Buffer(time.monotonic() + seconds))
        if trial.number not in self._described_numbers:
            self._described_numbers.add(trial.number)
            buffer.events.append(_create_hparams_event(trial))
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        summary = Summary(value=values)
        buffer.events.append(Event(summary=summary, step=examples, wall_time=trial.seconds))

    def _flush(self, trial_directory: str) -> None:
        if buffer := self._buffers.pop(trial_directory, None):
            # TensorBoard reads a directory's files in the order of their names.
            path = f"{trial_directory}/events.out.tfevents.{time.time_ns()}"
            self.run.directory.write_bytes(path, _serialize_events(buffer.events))

    def on_trial_steps(self, trial: Trial, steps: Sequence[StepMetrics]) -> None:
        for step in steps:
            self._add_scalars(trial, step.examples, get_step_scalars(step))

    def on_trial_result(self, trial: Trial, evaluation: Evaluation) -> None:
        self._add_scalars(trial, evaluation.examples, get_evaluation_scalars(evaluation))
        self._flush(trial.directory)

    def on_trial_end(self, trial: Trial) -> None:
        self._flush(trial.directory)

    def on_poll(self) -> None:
        for trial_directory, buffer in list(self._buffers.items()):
            if time.monotonic() >= buffer.flush_time:
                self._flush(trial_directory)

    def on_search_end(self) -> None:
        for trial_directory in list(self._buffers):
            self._flush(trial_directory)
