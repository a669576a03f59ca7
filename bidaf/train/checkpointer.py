"""Reads and writes a trial's checkpoints. `bidaf.runs.retention` decides which are stored."""

import time

from torch import Tensor

from bidaf.inference.decoding import SpanLogProbs
from bidaf.runs.reader import read_record
from bidaf.runs.retention import list_retained_evaluations, retains_resume_state
from bidaf.runs.schema import Trial
from bidaf.runtime.state_dicts import load_state_dict_file, serialize_state_dict
from bidaf.storage.directory import Directory
from bidaf.train.task import TrialTask
from bidaf.train.trainer import Trainer


class Checkpointer:
    """Stores the resume state of one trial, and the files of its retained evaluations."""

    def __init__(self, directory: Directory, task: TrialTask) -> None:
        self._directory, self._task = directory, task
        self.mark_saved(0)

    def mark_saved(self, step: int) -> None:
        """Treat the progress up to `step` as saved, and restart the periodic checkpoint timer."""
        self._saved_step = step
        self._next_save_time = time.monotonic() + self._task.checkpoint_seconds

    def read_resume_state(self) -> dict[str, Tensor] | None:
        """Return the stored resume state or None. Raise CorruptCheckpointError if it is corrupt."""
        path = self._task.trial.checkpoint_path
        return load_state_dict_file(self._directory, path) if self._directory.exists(path) else None

    def save_if_due(self, trainer: Trainer) -> None:
        """Save the resume state if `checkpoint_seconds` have elapsed since the last save."""
        if time.monotonic() >= self._next_save_time:
            self._save_resume_state(trainer)

    def save_if_resumable(self, trainer: Trainer) -> None:
        """Save the resume state, unless the trial's stored record shows that it has ended."""
        if retains_resume_state(read_record(self._directory, self._task.trial.record_path, Trial)):
            self._save_resume_state(trainer)

    def save_before_evaluation(self, trainer: Trainer) -> None:
        """Save the resume state, since an evaluation can outlast a preemption's grace period."""
        self._save_resume_state(trainer)

    def save_evaluation(self, trainer: Trainer, trial: Trial, dev_log_probs: SpanLogProbs) -> None:
        """Save the files that are retained of `trial`, whose last evaluation is of `trainer`."""
        if trial.curve[-1] in list_retained_evaluations(trial, self._task.objective):
            self._save_predictions_and_weights(trainer, dev_log_probs)
        if retains_resume_state(trial):
            self._save_resume_state(trainer)

    def _save_resume_state(self, trainer: Trainer) -> None:
        if trainer.step > self._saved_step and not trainer.has_diverged:
            content = serialize_state_dict(trainer.state_dict())
            self._directory.write_bytes(self._task.trial.checkpoint_path, content)
        self.mark_saved(trainer.step)

    def _save_predictions_and_weights(self, trainer: Trainer, dev_log_probs: SpanLogProbs) -> None:
        trial, step, max_length = self._task.trial, trainer.step, trainer.model.max_answer
        answers = dev_log_probs.decode_best_spans(max_length).to_asset(trainer.dev, max_length)
        self._directory.write_bytes(trial.get_answers_path(step), answers.buffer)
        self._directory.write_bytes(trial.get_log_probs_path(step), dev_log_probs.to_asset().buffer)
        self._directory.write_bytes(trial.get_weights_path(step), trainer.serialize_ema_weights())
