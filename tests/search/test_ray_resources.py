"""Sizing and assigning trials, on nodes that are only described."""

from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidaf.search.config.loader import load_search
from bidaf.search.executors.ray import resources
from bidaf.search.executors.ray.gpus import ReservedGpu
from bidaf.search.executors.ray.nodes import Node
from bidaf.search.executors.ray.slots import SlotPool

SEARCH = load_search("embeddings", {"budget.trials": 40})


def make_node(id="a", cpus=8, gpu_count=0, memory_bytes=1e12, **fields):
    free_resources = {"free_cpus": cpus, "free_gpu_count": gpu_count}
    return Node(id, id, cpus, gpu_count, memory_bytes, **free_resources | fields)


def make_pool(*nodes, search=SEARCH, gpu_bytes=80e9):
    """Return a pool that holds every GPU of `nodes`."""
    pool = SlotPool(search, SimpleNamespace(nodes={n.id: n for n in nodes}, refresh=lambda: None))
    pool.reservations.gpus = [
        ReservedGpu(node, None, None, str(index), gpu_bytes)
        for node in nodes
        for index in range(node.gpu_count)
    ]
    pool.reservations.min_memory_bytes = gpu_bytes if pool.reservations.gpus else None
    pool.reservations.update = lambda *_: None
    pool.refresh(1)
    return pool


def fill_pool(pool, trial_count):
    """Return the slots that up to `trial_count` trials get."""
    slots = []
    while len(slots) < trial_count and (slot := pool.find_free_slot(trial_count - len(slots))):
        pool.occupy(slot)
        slots.append(slot)
    return slots


@pytest.mark.parametrize(
    ("cpus", "gpu_count", "gpu_bytes", "expected"),
    [(4, 1, 80e9, 2), (64, 2, 8e9, 2), (1, 1, 80e9, 1), (6, 4, 80e9, 6)],
)
def test_gpu_slots_are_limited_by_gpu_memory_and_cores(cpus, gpu_count, gpu_bytes, expected):
    pool = make_pool(make_node(cpus=cpus, gpu_count=gpu_count), gpu_bytes=gpu_bytes)
    assert len(fill_pool(pool, 100)) == sum(pool.count_slots_by_node().values()) == expected


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(1, 30))
def test_find_free_slot_with_enough_cores_spreads_trials_evenly(gpu_counts, trial_count):
    nodes = [make_node(str(index), 8, count) for index, count in enumerate(gpu_counts)]
    counts = Counter(fill_pool(make_pool(*nodes, make_node("no-gpu")), trial_count))
    assert counts.total() == min(trial_count, 2 * sum(gpu_counts))
    assert len(counts) == min(trial_count, sum(gpu_counts)) and max(counts.values()) <= 2
    assert all(slot.gpu_id for slot in counts)


def test_find_free_slot_while_gpus_are_checked_leaves_them_a_trial_each():
    pool = make_pool(make_node(gpu_count=3))
    for gpu in pool.reservations.gpus[1:]:
        gpu.check = "pending"
    assert len(fill_pool(pool, 3)) == 1


def test_find_free_slot_prefers_an_idle_worker_and_counts_its_cores():
    nodes = make_node("a", cpus=1), make_node("b", cpus=1)
    pool = make_pool(*nodes)
    first_slot, second_slot = fill_pool(pool, 2)
    pool.release(first_slot, has_worker=False)
    pool.release(second_slot, has_worker=True)
    nodes[1].free_cpus = 0
    pool.refresh(1)
    assert pool.find_free_slot(1) == second_slot


@pytest.mark.parametrize(
    "fields", [{"error": "x"}, {"check": "pending"}, {"is_draining": True}, {"free_cpus": 0}]
)
def test_find_free_slot_skips_a_node_that_is_unchecked_faulty_draining_or_busy(fields):
    slots = fill_pool(make_pool(make_node("a", **fields), make_node("b", cpus=2)), 100)
    assert [slot.node_id for slot in slots] == ["b", "b"]


def test_bundle_gpu_fractions_sum_to_one_gpu():
    for trial_count in range(1, 101):
        gpu_fraction = resources.TrialResources(1, trial_count).bundle["GPU"]
        assert 1 - 0.01 <= trial_count * gpu_fraction <= 1 + 1e-9


def test_compute_target_concurrency_leaves_a_sampler_results_to_learn_from():
    grid = load_search("paper-orchestra")
    assert resources.compute_target_concurrency(SEARCH) == 10
    assert resources.compute_target_concurrency(grid) == grid.max_trials
    limited_search = load_search("embeddings", {"resources.concurrency": 30})
    assert resources.compute_target_concurrency(limited_search) == 30


@pytest.mark.parametrize(
    ("name", "expected"), [("fast", 8), ("embeddings", 5), ("paper-orchestra", 6)]
)
def test_cpu_slots_with_many_cores_are_limited_by_memory(name, expected):
    pool = make_pool(make_node(cpus=16, memory_bytes=10e9), search=load_search(name))
    assert len(fill_pool(pool, 100)) == expected
