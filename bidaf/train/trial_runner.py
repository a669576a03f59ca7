"""Sequences the training, evaluation and checkpointing of one trial."""

import contextlib
import math
import socket
import time
import traceback

import torch
from torch import Tensor

from bidaf.errors import StorageError, UserError
from bidaf.runs.layout import RUN_MANIFEST_FILE
from bidaf.runs.schema import Evaluation, StepMetrics, TrialResult
from bidaf.runtime import preemption
from bidaf.runtime.allocator import configure_allocator
from bidaf.runtime.device import describe_device, resolve_device
from bidaf.runtime.memory import read_memory_bytes, reset_peak_memory
from bidaf.settings import load_plugins, unflatten_dict
from bidaf.storage.assets import Asset, AssetStore
from bidaf.storage.cache import AssetCache
from bidaf.storage.directory import Directory
from bidaf.storage.tensor_files import CorruptCheckpointError
from bidaf.train.checkpointer import Checkpointer
from bidaf.train.evaluator import EvaluationSchedule
from bidaf.train.output_capture import TrialLog
from bidaf.train.settings import TrialSettings
from bidaf.train.task import TrialTask
from bidaf.train.trainer import Trainer

REPORT_INTERVAL_SECONDS = 2.0
METRICS_INTERVAL_STEPS = 10


def _train_until(trainer: Trainer, last_step: int, deadline: float) -> tuple[StepMetrics, ...]:
    """Train, and return the finite metrics of some steps. Only that last read waits for a GPU."""
    positions, tensors = [], []
    while trainer.step < last_step and time.monotonic() < deadline:
        trainer.train_step()
        if trainer.step % METRICS_INTERVAL_STEPS == 0 or trainer.step == last_step:
            positions.append((trainer.example_count, trainer.last_learning_rate))
            tensors.append(trainer.copy_loss_and_gradient_norm())
        if preemption.has_notice():
            break
    values = torch.stack(tensors).tolist() if tensors else []
    return tuple(
        StepMetrics(examples=examples, lr=lr, loss=loss, gradient_norm=gradient_norm)
        for (examples, lr), (loss, gradient_norm) in zip(positions, values, strict=True)
        if math.isfinite(loss + gradient_norm)
    )


class TrialRunner:
    """Runs one trial.

    `run_interval` returns after each evaluation, so the controller saves the evaluation before
    training continues.
    """

    def __init__(self, task: TrialTask) -> None:
        self._task, self._trial = task, task.trial.model_copy(deep=True)
        self._directory = Directory(task.run, must_exist=True)
        self._checkpointer = Checkpointer(self._directory, task)
        self._log = TrialLog(self._directory, task.trial.output_path)
        self._trainer: Trainer | None = None
        self._pending_note: str | None = None

    def run_interval(self) -> TrialResult:
        """Train for `REPORT_INTERVAL_SECONDS`, or up to and including the next evaluation.

        Exceptions are not raised, but reported in the result's `error`.
        """
        start_time, result = time.monotonic(), TrialResult(host=socket.gethostname())
        try:
            with self._log.capture_output():
                self._train_and_evaluate(result)
        except StorageError as error:
            self._trainer = None
            result.error, result.storage_failed = str(error), True
        except Exception as error:
            self._trainer = None
            result.state = "failed"
            result.error = str(error) if isinstance(error, UserError) else traceback.format_exc()
        result.seconds = time.monotonic() - start_time
        result.note, self._pending_note = self._pending_note, None
        return result

    def close(self) -> None:
        """Release the trainer, and save its progress if the trial is unfinished."""
        trainer, self._trainer = self._trainer, None
        if trainer:
            with contextlib.suppress(OSError, UserError):
                self._checkpointer.save_if_resumable(trainer)

    def _read_inputs(self) -> tuple[dict[str, Asset], dict[str, Tensor] | None]:
        """Return the assets and any resume state. Raise StorageError, which fails no trial."""
        try:
            if not self._directory.exists(RUN_MANIFEST_FILE):
                raise StorageError(f"{self._directory} was moved or deleted, or is not mounted.")
            cache, run_store = AssetCache(), AssetStore(self._directory)
            assets = {
                role: cache.fetch_asset(key, run_store) for role, key in self._trial.assets.items()
            }
            return assets, self._checkpointer.read_resume_state()
        except CorruptCheckpointError as error:
            self._pending_note = f"{error} The trial restarts from step 0."
            return assets, None
        except (OSError, UserError) as error:
            raise StorageError(str(error)) from error

    def _start_trial(self) -> Trainer:
        """Return a new trainer, restored from the resume state if there is one."""
        load_plugins()
        configure_allocator()
        assets, resume_state = self._read_inputs()
        settings = TrialSettings.model_validate(unflatten_dict(self._trial.settings))
        device = resolve_device("cpu" if self._task.cpu_only else None)
        reset_peak_memory(device)
        trainer = Trainer(settings, self._task.epochs, assets, device)
        if resume_state:
            trainer.load_state_dict(resume_state)
        self._schedule = EvaluationSchedule(settings.train, trainer.batch_sampler, self._task.rungs)
        self._checkpointer.mark_saved(trainer.step)
        return trainer

    def _train_and_evaluate(self, result: TrialResult) -> None:
        """Run one interval. `result` is filled in place, so an exception loses no progress."""
        trainer = self._trainer = self._trainer or self._start_trial()
        self._checkpointer.save_if_due(trainer)
        evaluation_step = self._schedule.get_next_step(self._trial.curve)
        start_time = time.monotonic()
        result.steps = _train_until(trainer, evaluation_step, start_time + REPORT_INTERVAL_SECONDS)
        has_diverged = trainer.has_diverged  # Synchronizes the GPU, so it precedes the timing.
        result.training_seconds = time.monotonic() - start_time
        result.step, result.epochs = trainer.step, trainer.trained_epochs
        result.examples = trainer.example_count
        result.device = describe_device(trainer.device)
        if trainer.step == evaluation_step and not has_diverged:
            self._checkpointer.save_before_evaluation(trainer)
            result.evaluation = self._evaluate_and_save(trainer)
            has_diverged = result.evaluation is None
        result.memory_bytes = read_memory_bytes(trainer.device)
        if has_diverged:
            result.state = "diverged"
            result.error = f"The loss is not finite at step {trainer.step}."
        elif result.evaluation:
            result.state = self._trial.state

    def _evaluate_and_save(self, trainer: Trainer) -> Evaluation | None:
        """Return the evaluation of the current step, or None if the model has diverged."""
        if not (output := trainer.create_evaluator().evaluate_model()):
            return None
        metrics, dev_log_probs = output
        evaluation = Evaluation(
            step=trainer.step,
            examples=trainer.example_count,
            epochs=trainer.trained_epochs,
            rung=self._schedule.rung_by_step.get(trainer.step),
            snapshot=trainer.step in self._schedule.snapshot_steps,
            lr=trainer.last_learning_rate,
            **metrics,
        )
        self._trial.curve.append(evaluation)
        is_last_step = trainer.step == trainer.batch_sampler.total_steps
        self._trial.state = "completed" if is_last_step else "running"
        # Save before reporting: the controller may pause the trial in response to the result.
        self._checkpointer.save_evaluation(trainer, self._trial, dev_log_probs)
        return evaluation
