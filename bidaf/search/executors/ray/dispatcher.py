"""Passing the controller's tasks to slots of a Ray cluster, and the workers' messages back."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bidaf.log import get_logger
from bidaf.runs.schema import TrialResult
from bidaf.search.controller import SearchController
from bidaf.search.executors.base import RunnerFactory
from bidaf.search.executors.ray import health_check
from bidaf.search.executors.ray.capacity import CapacityManager
from bidaf.search.executors.ray.nodes import NodeRegistry
from bidaf.search.executors.ray.slots import Slot, SlotPool
from bidaf.search.executors.ray.trainable import WorkerPreemptedError
from bidaf.search.executors.ray.watchdog import Watchdog
from bidaf.search.schedulers import Decision
from bidaf.train.task import TrialTask

logger = get_logger(__name__)

_REFRESH_SECONDS = 0.5


@dataclass
class _Attempt:
    """A task in a slot, which is one Tune trial. Each resume of a trial is a new attempt."""

    task: TrialTask
    slot: Slot
    start_deadline: float | None  # None once its worker has answered.


class Dispatcher:
    """Starts a task only when a checked node has a free slot. Attempts go by Tune's trial ids."""

    def __init__(
        self, controller: SearchController, open_runner: RunnerFactory, is_private: bool
    ) -> None:
        self.controller, self._open_runner = controller, open_runner
        self._registry = NodeRegistry(controller.run.directory)
        self._pool = SlotPool(controller.state.config, self._registry)
        self._capacity = CapacityManager(self._pool, is_private)
        self._watchdog = Watchdog(controller.state.config.resources.timeout_seconds)
        self._attempts: dict[str, _Attempt] = {}
        self._requeued_tasks: deque[TrialTask] = deque()  # No worker has run them.
        self._paused_numbers: set[int] = set()  # Waiting trials that could not resume when asked.
        self._next_refresh_time = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Tune pickles its searcher, and the run directory has this state.

    def __deepcopy__(self, memo: object) -> "Dispatcher":
        return self

    @contextlib.contextmanager
    def capture_errors(self) -> Iterator[None]:
        """Abort the search on an exception, so that Tune first stops the workers in order."""
        try:
            yield
        except Exception as error:
            self.controller.abort(error)

    def _count_runnable_trials(self) -> int:
        state = self.controller.state
        count = len(self.controller.running) + state.unstarted_count
        count += len(state.waiting.keys() - self._paused_numbers)
        return int(min(max(count, 1), state.config.resources.concurrency or math.inf))

    def find_free_slot(self) -> Slot | None:
        """Return the slot for the next task, or None if no more trials can run at once."""
        concurrency = self.controller.state.config.resources.concurrency or math.inf
        if self.controller.is_finished or len(self._attempts) >= concurrency:
            return None
        startable_count = max(1, self._count_runnable_trials() - len(self._attempts))
        return self._pool.find_free_slot(startable_count)

    def start_attempt(self, trial_id: str) -> dict[str, Any] | None:
        """Return the config of a `TrialTrainable`, or None if no trial can start now."""
        slot = self.find_free_slot()
        task = self._take_task() if slot else None
        if not (slot and task):
            return None
        deadline = time.monotonic() + health_check.WORKER_START_TIMEOUT_SECONDS
        self._attempts[trial_id] = _Attempt(task, slot, deadline)
        self._pool.occupy(slot)
        return {"task": task.model_dump_json(), "slot": slot, "open_runner": self._open_runner}

    def _take_task(self) -> TrialTask | None:
        if self._requeued_tasks:
            return self._requeued_tasks.popleft()
        if task := self.controller.get_next_task():
            self._paused_numbers.discard(task.trial.number)
        else:
            self._paused_numbers = set(self.controller.state.waiting)
        return task

    def _end_attempt(self, trial_id: str, has_worker: bool = False) -> _Attempt:
        attempt = self._attempts.pop(trial_id)
        self._pool.release(attempt.slot, has_worker)
        return attempt

    def discard_idle_workers(self) -> None:
        """Record that Tune ends the workers that no new attempt has taken."""
        self._pool.discard_idle_workers()

    def list_stalled_attempts(self) -> list[str]:
        """Return the attempts with no worker yet whose node is unusable, or has timed out."""
        usable_ids = {node.id for node in self._registry.nodes.values() if node.is_candidate}
        return [
            trial_id
            for trial_id, attempt in self._attempts.items()
            if attempt.start_deadline is not None
            and (
                attempt.slot.node_id not in usable_ids or time.monotonic() > attempt.start_deadline
            )
        ]

    def requeue_attempt(self, trial_id: str, node_error: str | None = None) -> None:
        """Free a task that has not run. Its node is kept out for `node_error`, or checked again."""
        attempt = self._end_attempt(trial_id)
        self._watchdog.release(attempt.task.trial.number)
        self._requeued_tasks.append(attempt.task)
        if (node := self._registry.nodes.get(attempt.slot.node_id)) and node.is_candidate:
            if node_error:
                node.error, node.check = node_error, None
            else:
                self._registry.start_check(node)

    def handle_message(self, trial_id: str, message: dict[str, Any]) -> Decision:
        """Deliver what `TrialTrainable.step` returned."""
        attempt, decision = self._attempts[trial_id], Decision.CONTINUE
        trial_number, attempt.start_deadline = attempt.task.trial.number, None
        self.controller.on_worker_start(trial_number, message["host"])
        if error := message.get("setup_error"):
            self.requeue_attempt(trial_id, f"cannot start a trial: {error.strip()}")
            return Decision.STOP
        if "result" in message:
            self._capacity.has_trained = True
            result = TrialResult.model_validate_json(message["result"])
            decision = self.controller.on_trial_result(trial_number, result)
        if decision == Decision.CONTINUE:
            self._watchdog.record_report(trial_number, message["address"])
        else:
            self._watchdog.release(trial_number)
            self._end_attempt(trial_id, has_worker=True)
        return decision

    def handle_worker_death(self, trial_id: str, error_text: str) -> None:
        """Report the death of a worker, with the watchdog's cause or else Ray's."""
        trial_number = self._end_attempt(trial_id).task.trial.number
        if self._watchdog.release(trial_number, wait_seconds=1):
            cause = f"It hung for resources.timeout_seconds={self._watchdog.timeout:g}."
        elif WorkerPreemptedError.__name__ in error_text:
            cause = "It was preempted, and saved its progress."
        else:
            cause = health_check.format_ray_error(error_text)
        self._next_refresh_time = 0.0  # Its node may be gone.
        self.controller.on_worker_failure(trial_number, cause)

    def poll(self) -> None:
        """Run the periodic work of the controller, the watchdog and the capacity manager."""
        self.controller.poll()
        if self.controller.is_finished:
            return
        self._watchdog.poll()
        if time.monotonic() >= self._next_refresh_time:
            self._capacity.update(self._count_runnable_trials())
            self._next_refresh_time = time.monotonic() + _REFRESH_SECONDS
            if self._registry.is_driver_draining:
                logger.warning("This node is preempted: the running trials save their progress.")
                self.controller.interrupt()

    def close(self) -> None:
        """Release the cluster's resources. The caller's own connection to Ray may stay open."""
        self._capacity.close()
