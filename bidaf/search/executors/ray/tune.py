"""Presenting the dispatcher to Ray Tune, as a searcher, a scheduler and a stopper."""

import contextlib
import logging
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler

from bidaf.search.controller import SearchController
from bidaf.search.executors.base import RunnerFactory
from bidaf.search.executors.ray._compat import (
    ActorRetention,
    cancel_pending_trial,
    read_trial_error,
)
from bidaf.search.executors.ray.dispatcher import Dispatcher
from bidaf.search.executors.ray.session import RaySession
from bidaf.search.executors.ray.trainable import TrialTrainable
from bidaf.search.schedulers import Decision

_POLL_SECONDS = 0.1


class _Searcher(tune.search.Searcher):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        with self._dispatcher.capture_errors():
            self._dispatcher.poll()  # While Tune has no trial, it calls nothing else.
            if config := self._dispatcher.start_attempt(trial_id):
                return config
        return self.FINISHED if self._dispatcher.controller.is_finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Scheduler(FIFOScheduler):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher, self._retention = dispatcher, ActorRetention()

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """Tune calls this at each step, after the searcher. It starts pending trials by itself."""
        self._retention.release_all(tune_controller)
        self._dispatcher.discard_idle_workers()
        with self._dispatcher.capture_errors():
            if stalled_ids := self._dispatcher.list_stalled_attempts():
                for trial in list(tune_controller.get_live_trials()):
                    is_stalled = trial.trial_id in stalled_ids
                    if is_stalled and cancel_pending_trial(tune_controller, trial):
                        self._dispatcher.requeue_attempt(trial.trial_id)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        with self._dispatcher.capture_errors():
            if self._dispatcher.handle_message(trial.trial_id, result) == Decision.CONTINUE:
                return str(self.CONTINUE)
            self._retention.retain(tune_controller, trial)
        return str(self.STOP)

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        with self._dispatcher.capture_errors():
            self._dispatcher.handle_worker_death(trial.trial_id, read_trial_error(trial))


class _Stopper(tune.Stopper):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._dispatcher.controller.is_finished


@contextlib.contextmanager
def _silence_tune() -> Iterator[None]:
    tune_logger = logging.getLogger("ray.tune")
    previous_level = tune_logger.level
    tune_logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        tune_logger.setLevel(previous_level)


def _wait_for_first_slot(dispatcher: Dispatcher) -> None:
    with dispatcher.capture_errors():
        dispatcher.poll()
        while not (dispatcher.controller.is_finished or dispatcher.find_free_slot()):
            time.sleep(_POLL_SECONDS)
            dispatcher.poll()


def run_on_tune(
    controller: SearchController, open_runner: RunnerFactory, session: RaySession
) -> None:
    """Run trials on the Ray that this process is connected to, until the controller is finished."""
    dispatcher = Dispatcher(controller, open_runner, session.is_private)
    with contextlib.closing(dispatcher), _silence_tune():
        _wait_for_first_slot(dispatcher)
        if controller.is_finished:
            return
        tune.run(
            TrialTrainable,
            name=f"bidaf-{os.getpid()}",
            storage_path=str(session.temporary_directory),
            search_alg=_Searcher(dispatcher),
            scheduler=_Scheduler(dispatcher),
            stop=_Stopper(dispatcher),
            num_samples=-1,
            reuse_actors=True,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            trial_dirname_creator=lambda trial: trial.trial_id,
            raise_on_failed_trial=False,
            verbose=0,
        )
