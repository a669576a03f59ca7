"""The nodes of a cluster, as they join, pass their health check, and leave."""

import math
from dataclasses import dataclass
from typing import Any

import ray

from bidaf.search.executors.ray._compat import get_free_resources_by_node, list_draining_node_ids
from bidaf.search.executors.ray.health_check import HealthCheck
from bidaf.storage.directory import Directory

NODE_ID_LABEL = "ray.io/node-id"  # Ray sets it on every node.


@dataclass(eq=False)
class Node:
    """A live node that has cores."""

    id: str
    name: str
    cpus: float
    gpu_count: int
    memory_bytes: float
    free_cpus: float = 0  # Those that no job, this one included, had reserved at the last refresh.
    free_gpu_count: int = 0
    check: HealthCheck | None = None  # While one is running.
    error: str | None = None  # Why it gets no trials.
    gpu_error: str | None = None  # Why none of its GPUs can be used.
    is_draining: bool = False

    @property
    def is_candidate(self) -> bool:
        """Whether it takes trials, or will if it passes its check."""
        return not (self.error or self.is_draining)

    @property
    def is_usable(self) -> bool:
        """Whether it takes trials now."""
        return self.is_candidate and not self.check


class NodeRegistry:
    """Follows a cluster's membership, and checks each node once, when it joins."""

    def __init__(self, directory: Directory) -> None:
        self.nodes: dict[str, Node] = {}
        self.joined_count = 0
        self.is_driver_draining = False
        self._directory = directory

    def _add_node(self, record: dict[str, Any]) -> None:
        resources = record["Resources"]
        node = self.nodes[record["NodeID"]] = Node(
            id=record["NodeID"],
            name=f"{record['NodeManagerHostname']} ({record['NodeManagerAddress']})",
            cpus=resources["CPU"],
            gpu_count=int(resources.get("GPU", 0)),
            memory_bytes=resources.get("memory", 1e15),
        )
        self.joined_count += 1
        self.start_check(node)

    def start_check(self, node: Node) -> None:
        """Give `node` no trials until it has passed a health check."""
        node.check = node.check or HealthCheck(node.id, node.name, self._directory)

    def refresh(self) -> None:
        """Update the membership and the free resources, and collect the finished checks."""
        # First, because a check fails when its node dies, and that node must then not be listed.
        checked_nodes = [n for n in self.nodes.values() if n.check and n.check.is_finished]
        records = {r["NodeID"]: r for r in ray.nodes() if r["Alive"] and r["Resources"].get("CPU")}
        self.nodes = {node_id: node for node_id, node in self.nodes.items() if node_id in records}
        draining_ids, free_resources = list_draining_node_ids(), get_free_resources_by_node()
        self.is_driver_draining = ray.get_runtime_context().get_node_id() in draining_ids
        for node_id, record in records.items():
            if node_id not in self.nodes:
                self._add_node(record)
            node, free = self.nodes[node_id], free_resources.get(node_id, {})
            node.free_cpus, node.free_gpu_count = free.get("CPU", 0), math.floor(free.get("GPU", 0))
            node.is_draining = node_id in draining_ids
            if node.check and node in checked_nodes:
                node.error, node.check = node.check.collect_error(), None
