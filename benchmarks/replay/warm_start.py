"""Searches that start from an earlier search, of a related or of an unrelated problem."""

import random
from functools import partial

from benchmarks.replay.comparison import MethodFactory
from benchmarks.replay.ours import TRIAL_COUNT, ControllerMethod
from benchmarks.replay.problem import Problem
from benchmarks.replay.simulation import simulate_search
from bidaf.runs.search_config import RankedConfig
from bidaf.search.space import make_random_suggester

_SOURCE_SEED_OFFSET = 1_000_000


def create_warm_start_methods(
    sources: dict[str, dict[Problem, Problem]], worker_count: int
) -> dict[str, MethodFactory]:
    """Return searches with no earlier run, with one of each of `sources`, and an unrelated one.

    A source maps each problem to that of its earlier search. The unrelated run has random configs
    in random order, so its best ones are no better than any.
    """

    def create_related(name: str, problem: Problem, seed: int) -> ControllerMethod:
        source = sources[name][problem]
        earlier = ControllerMethod(source, seed + _SOURCE_SEED_OFFSET)
        for _ in simulate_search(earlier, source, worker_count):
            pass
        return ControllerMethod(problem, seed, warm_start_trials={"": earlier.rank_trials()})

    def create_unrelated(problem: Problem, seed: int) -> ControllerMethod:
        suggest = make_random_suggester(random.Random(seed + _SOURCE_SEED_OFFSET))
        configs = [
            RankedConfig(
                params={key: suggest(key, values) for key, values in problem.space.items()},
                rank=(index + 0.5) / TRIAL_COUNT,
            )
            for index in range(TRIAL_COUNT)
        ]
        return ControllerMethod(problem, seed, warm_start_trials={"": configs})

    related = {name: partial(create_related, name) for name in sources}
    return {"ours": ControllerMethod, **related, "unrelated": create_unrelated}
