"""Reserving whole GPUs, and checking each before a trial uses it.

Given fractions of a GPU, Ray fills one GPU before it uses the next. So the search reserves whole
GPUs, and assigns its trials to them itself.
"""

import time
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.util import placement_group, placement_group_table, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from bidaf.errors import UserError
from bidaf.log import get_logger
from bidaf.runtime import cuda
from bidaf.search.executors.ray.health_check import (
    WORKER_START_TIMEOUT_SECONDS,
    format_ray_error,
    is_ready,
)
from bidaf.search.executors.ray.nodes import NODE_ID_LABEL, Node
from bidaf.settings import load_plugins

logger = get_logger(__name__)

_PLACEMENT_TIMEOUT_SECONDS = 10.0  # Another job may have taken the GPU first.
_IDLE_TIMEOUT_SECONDS = 10.0


def _probe_gpu() -> tuple[str, int, str | None]:
    """Return the id of this task's GPU, its memory in bytes, and why torch cannot use it."""
    gpu_id = str(ray.get_gpu_ids()[0])
    load_plugins()
    try:
        return gpu_id, cuda.check_gpu(), None
    except UserError as error:
        return gpu_id, 0, str(error)


_probe_gpu_task: Any = ray.remote(num_cpus=0, num_gpus=1, max_calls=1, max_retries=1)(_probe_gpu)


@dataclass(eq=False)
class ReservedGpu:
    """One GPU. It is usable once it has passed its check."""

    node: Node
    group: Any
    check: Any  # The pending `_probe_gpu` task.
    id: str = ""  # Its entry in CUDA_VISIBLE_DEVICES.
    memory_bytes: int = 0
    error: str | None = None
    last_use_time: float = field(default_factory=time.monotonic)

    @property
    def is_usable(self) -> bool:
        """Whether it has passed its check."""
        return self.check is None and not self.error


class GpuReservations:
    """The GPUs that a search holds. It holds a faulty one too, so that Ray assigns another."""

    def __init__(self) -> None:
        self.gpus: list[ReservedGpu] = []
        self.min_memory_bytes: int | None = None  # Of all usable GPUs so far.

    def list_gpus(self, node: Node) -> list[ReservedGpu]:
        """Return the reserved GPUs of `node`."""
        return [gpu for gpu in self.gpus if gpu.node is node]

    def _reserve(self, node: Node) -> None:
        group = placement_group([{"GPU": 1}], bundle_label_selector=[{NODE_ID_LABEL: node.id}])
        strategy = PlacementGroupSchedulingStrategy(group)
        check = _probe_gpu_task.options(scheduling_strategy=strategy).remote()
        self.gpus.append(ReservedGpu(node, group, check))

    def _release(self, gpu: ReservedGpu) -> None:
        self.gpus.remove(gpu)
        remove_placement_group(gpu.group)

    def _collect_check(self, gpu: ReservedGpu) -> None:
        elapsed_seconds = time.monotonic() - gpu.last_use_time
        if is_ready(gpu.check):
            try:
                gpu.id, gpu.memory_bytes, gpu.error = ray.get(gpu.check)
            except ray.exceptions.RayError as error:
                gpu.error = f"The check of the GPU failed: {format_ray_error(error)}"
        elif elapsed_seconds > WORKER_START_TIMEOUT_SECONDS:
            gpu.error = f"The check of the GPU did not end in {WORKER_START_TIMEOUT_SECONDS:g} s."
        else:
            is_late = elapsed_seconds > _PLACEMENT_TIMEOUT_SECONDS
            if is_late and placement_group_table(gpu.group)["state"] != "CREATED":
                self._release(gpu)
            return
        gpu.check, gpu.last_use_time = None, time.monotonic()
        if gpu.error:
            self._record_error(gpu)
        else:
            self.min_memory_bytes = min(gpu.memory_bytes, self.min_memory_bytes or gpu.memory_bytes)

    def _record_error(self, gpu: ReservedGpu) -> None:
        errors = [other.error for other in self.list_gpus(gpu.node) if other.error]
        if len(errors) == gpu.node.gpu_count:
            gpu.node.gpu_error = gpu.error
        elif errors.count(str(gpu.error)) == 1:
            logger.warning(f"The node {gpu.node.name} cannot use its GPU {gpu.id}: {gpu.error}")

    def update(
        self, target_count: int, limits: dict[Node, int], busy_gpus: set[tuple[str, str]]
    ) -> None:
        """Collect the finished checks, and move towards `target_count` usable GPUs.

        Args:
            target_count: How many trials can run. Each gets its own GPU if there are enough.
            limits: The nodes that take trials, each with the number of trials that it can run.
            busy_gpus: The node id and GPU id of each GPU that has a trial.
        """
        for gpu in list(self.gpus):
            if (gpu.node.id, gpu.id) in busy_gpus:
                gpu.last_use_time = time.monotonic()
            elif gpu.node not in limits:
                self._release(gpu)
            elif gpu.check is not None:
                self._collect_check(gpu)
        missing_count = target_count - sum(not gpu.error for gpu in self.gpus)
        for node, limit in limits.items():
            gpus = self.list_gpus(node)
            count = min(
                missing_count,
                node.free_gpu_count,
                node.gpu_count - len(gpus),
                limit - sum(not gpu.error for gpu in gpus),
            )
            for _ in range(count):
                self._reserve(node)
                missing_count -= 1
        self._release_idle_gpus(-missing_count)

    def _release_idle_gpus(self, surplus_count: int) -> None:
        for gpu in list(self.gpus):
            is_idle = time.monotonic() - gpu.last_use_time > _IDLE_TIMEOUT_SECONDS
            if is_idle and gpu.is_usable and surplus_count > 0:
                self._release(gpu)
                surplus_count -= 1
        if surplus_count >= 0:  # A node that has only faulty GPUs left may be scaled down.
            for gpu in list(self.gpus):
                if all(other.error for other in self.list_gpus(gpu.node)):
                    self._release(gpu)

    def close(self) -> None:
        """Release every GPU."""
        while self.gpus:
            self._release(self.gpus[-1])
