"""Assigning trials to the cores and GPUs of checked nodes."""

from collections import Counter
from dataclasses import dataclass

from bidaf.runs.search_config import SearchConfig
from bidaf.search.executors.ray.gpus import GpuReservations
from bidaf.search.executors.ray.nodes import Node, NodeRegistry
from bidaf.search.executors.ray.resources import (
    TrialResources,
    resolve_cpu_resources,
    resolve_gpu_resources,
)


@dataclass(frozen=True)
class Slot:
    """Where a trial runs. A worker is reused only for an equal slot."""

    node_id: str
    cpus: int
    gpu_id: str = ""  # The value of CUDA_VISIBLE_DEVICES.


def _count_by_node(slot_counts: Counter[Slot]) -> Counter[str]:
    return Counter(slot.node_id for slot in slot_counts.elements())


class SlotPool:
    """Counts the trials on each node and GPU, and selects the slot of the next."""

    def __init__(self, search: SearchConfig, registry: NodeRegistry) -> None:
        self.search, self.registry, self.reservations = search, registry, GpuReservations()
        self._cpu_resources = resolve_cpu_resources(search)
        self._trial_counts: Counter[Slot] = Counter()
        self._idle_worker_counts: Counter[Slot] = Counter()
        self._limits: dict[Node, int] = {}  # Less what other jobs use, at the last refresh.

    def _is_gpu_candidate(self, node: Node) -> bool:
        has_cores = node.cpus >= self.search.resources.cpus
        return node.is_candidate and has_cores and node.gpu_count > 0 and not node.gpu_error

    @property
    def resources(self) -> TrialResources:
        """What a trial needs. `auto` selects GPUs once one has been usable, or one may be."""
        device, gpu_bytes = self.search.resources.device, self.reservations.min_memory_bytes
        has_gpus = gpu_bytes or any(map(self._is_gpu_candidate, self.registry.nodes.values()))
        if device == "gpu" or (device == "auto" and has_gpus):
            return resolve_gpu_resources(self.search, gpu_bytes)
        return self._cpu_resources

    def _count_slots(self, resources: TrialResources, node: Node, cpus: float, gpus: int) -> int:
        faulty_count = sum(bool(gpu.error) for gpu in self.reservations.list_gpus(node))
        gpu_count = 0 if node.gpu_error else min(gpus, node.gpu_count) - faulty_count
        slot_count = resources.count_slots(min(cpus, node.cpus), gpu_count, node.memory_bytes)
        return slot_count if node.is_candidate else 0

    def count_slots_by_node(self) -> dict[Node, int]:
        """Return how many trials each suitable node could run if no other job used it."""
        resources, nodes = self.resources, self.registry.nodes.values()
        counts = {n: self._count_slots(resources, n, n.cpus, n.gpu_count) for n in nodes}
        return {node: count for node, count in counts.items() if count}

    @property
    def available_slot_count(self) -> int:
        """How many trials can run beside other jobs, once all checks have passed."""
        return sum(self._limits.values())

    def refresh(self, runnable_count: int) -> None:
        """Follow the cluster, and hold GPUs for `runnable_count` trials at once."""
        self.registry.refresh()
        gpu_nodes = filter(self._is_gpu_candidate, self.registry.nodes.values())
        self.reservations.update(
            runnable_count if self.resources.trials_per_gpu else 0,
            {n: int(n.cpus // self.search.resources.cpus) for n in gpu_nodes if not n.check},
            {(slot.node_id, slot.gpu_id) for slot in self._trial_counts},
        )
        resources = self.resources
        worker_counts = _count_by_node(self._trial_counts + self._idle_worker_counts)
        self._limits = {
            node: self._count_slots(
                resources,
                node,
                node.free_cpus + worker_counts[node.id] * resources.cpus,
                node.free_gpu_count + len(self.reservations.list_gpus(node)),
            )
            for node in self.registry.nodes.values()
        }

    def _list_gpu_slots(self, nodes: list[Node], startable_count: int) -> list[Slot]:
        gpus = [gpu for gpu in self.reservations.gpus if gpu.node in nodes]
        # No two trials share a GPU while the GPUs that are being checked could take all the rest.
        can_share = startable_count > sum(gpu.check is not None for gpu in gpus)
        slots = []
        for gpu in gpus:
            slot = Slot(gpu.node.id, self.search.resources.cpus, gpu.id)
            limit = resolve_gpu_resources(self.search, gpu.memory_bytes).trials_per_gpu
            if gpu.is_usable and self._trial_counts[slot] < (limit if can_share else 1):
                slots.append(slot)
        return slots

    def find_free_slot(self, startable_count: int) -> Slot | None:
        """Return the slot for the first of `startable_count` trials, or None if none is free.

        The GPU with the fewest trials comes first, then a slot with an idle worker, and then the
        node with the fewest trials.
        """
        resources, trial_counts = self.resources, _count_by_node(self._trial_counts)
        nodes = [
            n for n, limit in self._limits.items() if n.is_usable and trial_counts[n.id] < limit
        ]
        if resources.trials_per_gpu:
            slots = self._list_gpu_slots(nodes, startable_count)
        else:
            slots = [Slot(node.id, resources.cpus) for node in nodes]

        def get_sort_key(slot: Slot) -> tuple[int, bool, int]:
            gpu_trial_count = self._trial_counts[slot] if slot.gpu_id else 0
            return gpu_trial_count, not self._idle_worker_counts[slot], trial_counts[slot.node_id]

        return min(slots, key=get_sort_key, default=None)

    def occupy(self, slot: Slot) -> None:
        """Count a trial in `slot`."""
        self._trial_counts[slot] += 1
        self._idle_worker_counts -= Counter([slot])

    def release(self, slot: Slot, has_worker: bool) -> None:
        """Count a trial out of `slot`. With `has_worker`, its worker stays there, idle."""
        self._trial_counts -= Counter([slot])
        self._idle_worker_counts[slot] += has_worker

    def discard_idle_workers(self) -> None:
        """Record that the idle workers are ended."""
        self._idle_worker_counts.clear()
