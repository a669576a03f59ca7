"""Terminating a worker that hangs, so that its trial resumes on another.

A long silence alone proves nothing, since an evaluation may take any time. A task on the worker's
node therefore checks that the worker's thread still uses the CPU.
"""

import contextlib
import os
import threading
import time
from dataclasses import dataclass
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from bidaf.search.executors.ray.health_check import is_ready

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class WorkerAddress:
    """The thread that runs a trial, anywhere in the cluster."""

    node_id: str
    pid: int
    thread_id: int

    @classmethod
    def get_current(cls) -> "WorkerAddress":
        """Return the address of the calling thread."""
        return cls(ray.get_runtime_context().get_node_id(), os.getpid(), threading.get_native_id())


def terminate_if_idle(address: WorkerAddress, timeout: float) -> bool:
    """Kill the worker if its thread uses no CPU time for `timeout` seconds. Returns True if so."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(address.pid)

        def read_cpu_times() -> list[Any]:
            return [thread for thread in process.threads() if thread.id == address.thread_id]

        initial_times = read_cpu_times()
        # Counting polls leaves out any time for which the whole node was suspended.
        for _ in range(max(1, round(timeout / _POLL_SECONDS))):
            time.sleep(_POLL_SECONDS)
            if read_cpu_times() != initial_times:
                return False
        process.kill()
        return True
    return False


@dataclass
class _WatchedWorker:
    address: WorkerAddress
    check_time: float
    check: Any = None  # The pending `terminate_if_idle` task.

    def was_terminated(self, wait_seconds: float = 0) -> bool:
        with contextlib.suppress(ray.exceptions.RayError):
            return self.check is not None and bool(ray.get(self.check, timeout=wait_seconds))
        return False

    @property
    def is_due(self) -> bool:
        """A new check must not replace one that may still terminate the worker, or that has."""
        if time.monotonic() < self.check_time:
            return False
        return self.check is None or (is_ready(self.check) and not self.was_terminated())


class Watchdog:
    """Checks each worker that has not reported for half of `timeout` seconds."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._task: Any = ray.remote(num_cpus=0, max_retries=0)(terminate_if_idle)
        self._workers: dict[int, _WatchedWorker] = {}

    def record_report(self, trial_number: int, address: WorkerAddress) -> None:
        """Restart the timer of a trial's worker."""
        self._workers[trial_number] = _WatchedWorker(address, time.monotonic() + self.timeout / 2)

    def release(self, trial_number: int, wait_seconds: float = 0) -> bool:
        """Stop watching a trial's worker. Returns True if it was terminated for hanging."""
        worker = self._workers.pop(trial_number, None)
        return bool(worker and worker.was_terminated(wait_seconds))

    def poll(self) -> None:
        """Start a check of each worker whose timer has expired."""
        for worker in self._workers.values():
            if worker.is_due:
                node = NodeAffinitySchedulingStrategy(worker.address.node_id, soft=False)
                task = self._task.options(scheduling_strategy=node)
                worker.check = task.remote(worker.address, self.timeout)
                worker.check_time = time.monotonic() + 2 * self.timeout
