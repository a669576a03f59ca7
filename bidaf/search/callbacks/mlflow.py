"""An MLflow run for each trial. It requires the extra `mlflow`."""

import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from typing import Any

from bidaf.runs.reader import Run
from bidaf.runs.schema import Evaluation, StepMetrics, Trial
from bidaf.search.callbacks.base import Callback
from bidaf.search.callbacks.scalars import get_evaluation_scalars, get_step_scalars
from bidaf.search.mlflow_settings import MlflowSettings
from bidaf.search.state import SearchState

_STATUS_BY_STATE = {
    "running": "SCHEDULED",  # Unfinished when the search ends.
    "completed": "FINISHED",
    "stopped": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}
_CLOSE_TIMEOUT_SECONDS = 60.0

_Points = list[tuple[int, dict[str, float]]]  # The examples so far, and the scalars by name.


class _Tracker:
    """The calls to MLflow. Each method may block for as long as its server does not answer."""

    def __init__(self, settings: MlflowSettings, run: Run) -> None:
        self._settings, self._run = settings, run
        self._run_ids: dict[int, str] = {}  # By trial number.

    @cached_property
    def _client(self) -> Any:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient

        return MlflowClient(self._settings.tracking_uri)

    @cached_property
    def _experiment_id(self) -> str:
        name = self._settings.experiment or self._run.name
        experiment = self._client.get_experiment_by_name(name)
        return str(experiment.experiment_id if experiment else self._client.create_experiment(name))

    def _get_run_id(self, trial: Trial) -> str:
        """Return the id of the trial's MLflow run, which an earlier process may have created."""
        if trial.number not in self._run_ids:
            key = f"{self._run.manifest.id}-{trial.number}"
            runs = self._client.search_runs([self._experiment_id], f"tags.bidaf_trial = '{key}'")
            self._run_ids[trial.number] = (
                runs[0].info.run_id if runs else self._create_run(trial, key)
            )
        return self._run_ids[trial.number]

    def _create_run(self, trial: Trial, key: str) -> str:
        from mlflow.entities import Param

        tags = {"bidaf_trial": key, "bidaf_run": self._run.directory.absolute}
        name = f"{self._run.name}/{trial.number}"
        run_id = self._client.create_run(self._experiment_id, tags=tags, run_name=name).info.run_id
        params = [Param(key, str(value)) for key, value in (trial.settings | trial.params).items()]
        self._client.log_batch(run_id, params=params)
        return str(run_id)

    def start_trial(self, trial: Trial) -> None:
        """Create or reopen the trial's run."""
        self._client.update_run(self._get_run_id(trial), status="RUNNING")

    def log_points(self, trial: Trial, points: _Points) -> None:
        """Log metrics, with the examples so far as their step."""
        from mlflow.entities import Metric

        milliseconds = round(1000 * time.time())
        metrics = [
            Metric(name, value, milliseconds, examples)
            for examples, scalars in points
            for name, value in scalars.items()
        ]
        self._client.log_batch(self._get_run_id(trial), metrics)

    def end_trial(self, trial: Trial) -> None:
        """Log the trial's size, the scores of its best checkpoint, and its state."""
        scalars = trial.model_dump(
            include={"parameter_count", "inference_mflops"}, exclude_none=True
        )
        if best := trial.get_best_evaluation(self._run.objective):
            scalars |= {f"best/{k}": value for k, value in get_evaluation_scalars(best).items()}
        self.log_points(trial, [(best.examples if best else 0, scalars)])
        self._client.set_tag(self._get_run_id(trial), "bidaf_state", trial.state)
        self._client.set_terminated(self._get_run_id(trial), _STATUS_BY_STATE[trial.state])


class MlflowCallback(Callback):
    """Calls MLflow from one other thread, so that a slow server does not delay the workers."""

    def __init__(self, settings: MlflowSettings, run: Run, state: SearchState) -> None:
        super().__init__(settings, run, state)
        self._tracker, self._executor = _Tracker(settings, run), ThreadPoolExecutor(1)
        self._futures: deque[Future[None]] = deque()

    def _submit(self, method: Callable[..., None], trial: Trial, *arguments: Any) -> None:
        snapshot = trial.model_copy(update={"curve": list(trial.curve)})
        self._futures.append(self._executor.submit(method, snapshot, *arguments))

    def on_trial_start(self, trial: Trial) -> None:
        self._submit(self._tracker.start_trial, trial)

    def on_trial_steps(self, trial: Trial, steps: Sequence[StepMetrics]) -> None:
        points = [(step.examples, get_step_scalars(step)) for step in steps]
        self._submit(self._tracker.log_points, trial, points)

    def on_trial_result(self, trial: Trial, evaluation: Evaluation) -> None:
        points = [(evaluation.examples, get_evaluation_scalars(evaluation))]
        self._submit(self._tracker.log_points, trial, points)

    def on_trial_end(self, trial: Trial) -> None:
        self._submit(self._tracker.end_trial, trial)

    def on_poll(self) -> None:
        """Raise the error of any finished call, so that it is logged."""
        while self._futures and self._futures[0].done():
            self._futures.popleft().result()

    def on_search_end(self) -> None:
        for trial in self.state.waiting.values():
            self.on_trial_end(trial)

    def close(self) -> None:
        """Wait for the remaining calls, for as long as they make progress."""
        has_finished = all(wait([future], _CLOSE_TIMEOUT_SECONDS).done for future in self._futures)
        self._executor.shutdown(wait=False, cancel_futures=True)
        if not has_finished:
            raise TimeoutError("MLflow does not answer, so its remaining calls are dropped.")
        self.on_poll()
