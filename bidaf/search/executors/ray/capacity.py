"""Obtaining enough nodes for a search, and reporting what it has, lacks and keeps out."""

import time

from bidaf.errors import UserError
from bidaf.log import get_logger
from bidaf.runtime import cuda
from bidaf.search.executors.ray.nodes import Node
from bidaf.search.executors.ray.resources import compute_target_concurrency
from bidaf.search.executors.ray.scaling import DriverNodeReservation, ScaleUpRequest
from bidaf.search.executors.ray.slots import SlotPool

logger = get_logger(__name__)

_MIN_FAULTY_NODE_LIMIT = 3
_WAIT_MESSAGE_DELAY_SECONDS = 30.0


def _describe_fault(node: Node) -> str | None:
    if node.error:
        return f"The node {node.name} {node.error.rstrip('.')}."
    return node.gpu_error and f"The node {node.name} has no usable GPU. {node.gpu_error}"


class CapacityManager:
    """Keeps a search supplied with slots, or ends it with the reason why there is none."""

    def __init__(self, pool: SlotPool, is_private: bool) -> None:
        self.has_trained = False  # Until then, faulty nodes are taken for a faulty installation.
        self._pool, self._is_private = pool, is_private
        self._trial_request, self._gpu_request = ScaleUpRequest(), ScaleUpRequest()
        self._driver_reservation = DriverNodeReservation()
        self._faulty_node_ids: set[str] = set()
        self._last_suitable_time = self._last_ready_time = time.monotonic()
        self._last_message = ""

    def _log_status(self, message: str) -> None:
        if message != self._last_message:
            logger.info(message)
        self._last_message = message

    def _report_faults(self) -> None:
        for node in self._pool.registry.nodes.values():
            if (fault := _describe_fault(node)) and node.id not in self._faulty_node_ids:
                self._faulty_node_ids.add(node.id)
                is_used = node in self._pool.count_slots_by_node()
                logger.warning(f"{fault} It gets {'CPU trials only' if is_used else 'no trials'}.")

    def _report_slots(self, slot_counts: dict[Node, int]) -> None:
        pool, slot_count = self._pool, sum(slot_counts.values())
        is_gpu_unknown = pool.resources.trials_per_gpu and not pool.reservations.min_memory_bytes
        is_checking = is_gpu_unknown or any(node.check for node in slot_counts)
        if pool.available_slot_count and not is_checking:
            self._last_ready_time = time.monotonic()
            concurrency = pool.search.resources.concurrency
            slots = f"up to {min(concurrency, slot_count)} run" if concurrency else None
            self._log_status(
                f"Each trial gets {pool.resources}; {slots or f'{slot_count} fit'} at once on "
                f"{len(slot_counts)} node(s)."
            )
        elif time.monotonic() - self._last_ready_time > _WAIT_MESSAGE_DELAY_SECONDS:
            self._log_status(
                "Waiting for a node to start a worker process and pass its checks."
                if pool.available_slot_count
                else f"Waiting for other jobs to release {pool.resources}."
            )

    def _describe_shortage(self) -> str:
        nodes = [node for node in self._pool.registry.nodes.values() if node.is_candidate]
        cpus = max((node.cpus for node in nodes), default=0)
        gpu_count = max((node.gpu_count for node in nodes if not node.gpu_error), default=0)
        return (
            f"A trial needs {self._pool.resources}, and no node has that. The maximum on a usable "
            f"node is {cpus:g} core(s) and {gpu_count} GPU(s)."
        )

    def _wait_for_node(self) -> None:
        """Raise UserError unless a suitable node may still join."""
        nodes, settings = self._pool.registry.nodes.values(), self._pool.search.resources
        uses_gpu = self._pool.resources.trials_per_gpu
        faults = [_describe_fault(n) for n in nodes if n.error or (uses_gpu and n.gpu_error)]
        if faults and (self._is_private or not self.has_trained):
            raise UserError(f"{faults[0]}\nCorrect that, and run the same command again.")
        if self._is_private:
            if settings.device == "gpu":
                cuda.check_gpu()  # It names the cause.
            raise UserError(
                f"{self._describe_shortage()} Change resources.cpus or resources.device."
            )
        if time.monotonic() - self._last_suitable_time > 60 * settings.wait_minutes:
            raise UserError(
                f"{self._describe_shortage()} None joined in resources.wait_minutes="
                f"{settings.wait_minutes:g}. See `ray status`, or change resources.cpus or "
                "resources.device. The same command resumes the search."
            )
        self._log_status(
            f"{self._describe_shortage()} Waiting up to {settings.wait_minutes:g} minute(s) for "
            "one to join (resources.wait_minutes)."
        )

    def _request_nodes(self, runnable_count: int) -> None:
        pool, node_ids = self._pool, sorted(self._pool.registry.nodes)
        target_count = min(runnable_count, compute_target_concurrency(pool.search))
        resources = pool.resources
        # With `auto`, only a request shows whether the cluster can scale to a GPU.
        requests_gpu = pool.search.resources.device == "auto" and not resources.trials_per_gpu
        has_gpus = any(node.gpu_count for node in pool.registry.nodes.values())
        requests_gpu &= not (has_gpus or self._faulty_node_ids)
        faulty_count = len(self._faulty_node_ids)
        if faulty_count >= max(_MIN_FAULTY_NODE_LIMIT, pool.registry.joined_count / 2):
            target_count = min(target_count, 1)  # New nodes are probably faulty too, and not free.
        missing_count = target_count - pool.available_slot_count
        self._trial_request.update(resources.bundle, missing_count, node_ids)
        self._gpu_request.update({"GPU": 1}, int(requests_gpu), node_ids)

    def update(self, runnable_count: int) -> None:
        """Follow the cluster, and ask it for room for `runnable_count` trials at once."""
        self._pool.refresh(runnable_count)
        if slot_counts := self._pool.count_slots_by_node():
            self._last_suitable_time = time.monotonic()
            self._report_faults()
            self._report_slots(slot_counts)
        else:
            self._last_ready_time = time.monotonic()
            self._wait_for_node()
            self._report_faults()
        if not self._is_private:
            self._request_nodes(runnable_count)

    def close(self) -> None:
        """Release all that the search has reserved or requested."""
        for resource in self._trial_request, self._gpu_request, self._pool.reservations:
            resource.close()
        self._driver_reservation.close()
