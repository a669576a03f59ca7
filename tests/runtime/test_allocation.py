import math
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidaf.runtime.allocation import (
    Allocation,
    detect_allocation,
    parse_slurm_allocation,
    read_cgroup_allocation,
)


def write_files(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, Allocation()),
        ({"CPUS_ON_NODE": "8", "MEM_PER_NODE": "32768"}, Allocation(8, 32 * 2**30)),
        ({"CPUS_ON_NODE": "8", "MEM_PER_CPU": "1024"}, Allocation(8, 8 * 2**30)),
        ({"CPUS_ON_NODE": "64", "CPUS_PER_TASK": "1", "MEM_PER_NODE": "0"}, Allocation(64)),
        ({"CPUS_ON_NODE": "8", "CPUS_PER_TASK": "2", "STEP_ID": "0"}, Allocation(2)),
    ],
)
def test_parse_slurm_allocation_returns_the_grant_on_this_node(variables, expected):
    assert parse_slurm_allocation({f"SLURM_{k}": v for k, v in variables.items()}) == expected


@given(st.lists(st.none() | st.integers(1, 2**40), min_size=1, max_size=4))
def test_read_cgroup_allocation_v2_returns_the_lowest_limit_of_all_ancestors(limits):
    files = {"proc/self/cgroup": "0::" + "/job" * len(limits), "sys/fs/cgroup/other/memory.max": 1}
    for depth, limit in enumerate(limits, 1):
        files[f"sys/fs/cgroup{'/job' * depth}/memory.max"] = limit or "max"
        files[f"sys/fs/cgroup{'/job' * depth}/cpu.max"] = f"{limit or 'max'} 100000"
    with tempfile.TemporaryDirectory() as root:
        allocation = read_cgroup_allocation(write_files(Path(root), files))
    expected = min(filter(None, limits), default=math.inf)
    assert allocation == Allocation(expected / 100_000, expected)


def test_read_cgroup_allocation_v1_reads_each_controller(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/slurm/job/step\n2:cpu,cpuacct:/slurm\n1:name=systemd:/",
        "sys/fs/cgroup/memory/slurm/job/step/memory.limit_in_bytes": 2**63 - 4096,
        "sys/fs/cgroup/memory/slurm/job/memory.limit_in_bytes": 2**32,
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": -1,
        "sys/fs/cgroup/cpu,cpuacct/slurm/cpu.cfs_quota_us": 250_000,
        "sys/fs/cgroup/cpu,cpuacct/slurm/cpu.cfs_period_us": 100_000,
    }
    assert read_cgroup_allocation(write_files(tmp_path, files)) == Allocation(2.5, 2**32)


def test_read_cgroup_allocation_without_cgroups_has_no_limit(tmp_path):
    assert read_cgroup_allocation(tmp_path) == Allocation()


def test_detect_allocation_is_limited_by_slurm_and_the_machine(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "100000")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    allocation = detect_allocation()
    assert 0 < allocation.cpus <= os.cpu_count() and allocation.memory_bytes == 2**20
