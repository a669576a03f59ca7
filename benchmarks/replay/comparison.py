"""Compares search methods by the compute that they need to reach the same mean regret."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.replay.problem import Problem
from benchmarks.replay.simulation import SearchMethod, simulate_search
from bidaf.log import get_logger

logger = get_logger(__name__)

MethodFactory = Callable[[Problem, int], SearchMethod]  # Takes the search's seed.
WORKER_COUNT = 4
BUDGET, MAX_RATIO = 8, 4  # The budget is in full trials.
COMPUTE_GRID = np.arange(1, 4 * BUDGET * MAX_RATIO + 1) / 4
_REPORTED_COMPUTES = 2, 4, 8, 12, 16, 24, 32


def iter_regrets(
    method: SearchMethod, problem: Problem, worker_count: int = WORKER_COUNT
) -> Iterator[float]:
    """Yield the regret of the best loss so far, at each compute of `COMPUTE_GRID`."""
    points, best_loss = simulate_search(method, problem, worker_count), math.inf
    point = next(points, None)
    for compute in COMPUTE_GRID:
        while point and point.compute <= compute:
            best_loss, point = min(best_loss, point.loss), next(points, None)
        yield problem.compute_regret(best_loss)


def iter_mean_regrets(
    create_method: MethodFactory, problems: Sequence[Problem], seed_count: int, worker_count: int
) -> Iterator[tuple[float, float]]:
    """Yield each compute with the mean regret of all searches, which advance only on demand."""
    searches = [
        iter_regrets(create_method(problem, seed), problem, worker_count)
        for seed, problem in enumerate([*problems] * seed_count)
    ]
    for compute, *regrets in zip(COMPUTE_GRID.tolist(), *searches, strict=True):
        yield compute, float(np.mean(regrets))


@threadpool_limits.wrap(1)
def compare_methods(
    problems: Sequence[Problem],
    methods: dict[str, MethodFactory],
    seed_count: int,
    worker_count: int,
) -> dict[str, Any]:
    """Return each method's mean regrets, and the `compute_ratio` of each but the first.

    That is the compute which it needs to reach the first one's regret at `BUDGET`, over `BUDGET`.
    """
    curves: dict[str, dict[float, float]] = {}
    ratios, target_regret = {}, -math.inf
    for index, (name, create_method) in enumerate(methods.items()):
        logger.info(f"Replaying {name}.")
        curve = curves[name] = {}
        for compute, regret in iter_mean_regrets(create_method, problems, seed_count, worker_count):
            curve[compute] = regret
            if regret <= target_regret and compute >= BUDGET:
                break
        if index == 0:
            target_regret = curve[BUDGET]
        else:
            sufficient = (compute for compute, regret in curve.items() if regret <= target_regret)
            ratios[name] = next(sufficient, BUDGET * MAX_RATIO) / BUDGET
    return {
        "searches": len(problems) * seed_count,
        "compute_ratio": ratios,
        "regret": {
            name: {compute: curve[compute] for compute in _REPORTED_COMPUTES if compute in curve}
            for name, curve in curves.items()
        },
    }
