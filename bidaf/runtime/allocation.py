"""The cores and memory that this process may use, which can be fewer than its machine has."""

import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

_BYTES_PER_MEBIBYTE = 2**20


@dataclass(frozen=True)
class Allocation:
    """Limits on a job. An absent limit is infinite."""

    cpus: float = math.inf
    memory_bytes: float = math.inf

    def __and__(self, other: "Allocation") -> "Allocation":
        return Allocation(min(self.cpus, other.cpus), min(self.memory_bytes, other.memory_bytes))


def _parse_limit(text: str) -> float:
    """`max`, `-1`, Slurm's `0` and an empty text all mean that there is no limit."""
    return int(text) if text.isdecimal() and int(text) > 0 else math.inf


def parse_slurm_allocation(variables: Mapping[str, str]) -> Allocation:
    """Return what Slurm's environment variables grant on this node."""

    def get_limit(name: str) -> float:
        return _parse_limit(variables.get(f"SLURM_{name}", ""))

    cpus = get_limit("CPUS_ON_NODE")
    mebibytes = min(get_limit("MEM_PER_NODE"), get_limit("MEM_PER_CPU") * cpus)
    if "SLURM_STEP_ID" in variables:  # A task of `srun`. A batch script has all of the job's cores.
        cpus = min(cpus, get_limit("CPUS_PER_TASK"))
    return Allocation(cpus, mebibytes * _BYTES_PER_MEBIBYTE)


def _list_cgroup_directories(root: Path) -> Iterator[Path]:
    """Yield the directories of this process's cgroups and of their ancestors, for v1 and v2."""
    for line in _read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        path = Path(name.lstrip("/"))
        for ancestor in (path, *path.parents):
            yield root / "sys/fs/cgroup" / controllers / ancestor


def _read_text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # The controller is not enabled there, or a container does not mount it.
        return ""


def read_cgroup_allocation(root: Path = Path("/")) -> Allocation:
    """Return the limits of this process's cgroups. Ray reads only those of the root cgroup."""
    allocation = Allocation()
    for directory in _list_cgroup_directories(root):
        quota, _, period = _read_text(directory / "cpu.max").partition(" ")
        quota = quota or _read_text(directory / "cpu.cfs_quota_us")
        period = period or _read_text(directory / "cpu.cfs_period_us") or "1"
        memory = _read_text(directory / "memory.max")
        memory = memory or _read_text(directory / "memory.limit_in_bytes")
        allocation &= Allocation(_parse_limit(quota) / int(period), _parse_limit(memory))
    return allocation


def detect_allocation() -> Allocation:
    """Return the lowest of all limits: the machine's, CPU affinity, the cgroups' and Slurm's."""
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    machine = Allocation(cpus, psutil.virtual_memory().available)
    return machine & read_cgroup_allocation() & parse_slurm_allocation(os.environ)
