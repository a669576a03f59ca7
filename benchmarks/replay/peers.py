"""Other search tools, with their default settings, on the protocol's rungs."""

import logging
import math
import random
from abc import abstractmethod
from datetime import datetime
from types import SimpleNamespace
from typing import Any

import optuna
from ray import tune
from ray.tune.search.optuna import OptunaSearch
from syne_tune import config_space
from syne_tune.backend.trial_status import Trial
from syne_tune.optimizer.baselines import ASHACQR

from benchmarks.replay.problem import (
    EVALUATION_EPOCHS,
    FIRST_RUNG,
    MAX_EPOCHS,
    REDUCTION_FACTOR,
    CurvePoint,
    Problem,
)
from benchmarks.replay.simulation import SearchMethod
from bidaf.runs.search_config import Distribution
from bidaf.search.space import make_random_suggester
from bidaf.settings import FlatConfig

_ASHA_OPTIONS: dict[str, Any] = {
    "metric": "loss",
    "time_attr": "epochs",
    "max_t": MAX_EPOCHS,
    "grace_period": FIRST_RUNG,
    "reduction_factor": REDUCTION_FACTOR,
}


def _convert_space(space: dict[str, Distribution], library: Any, upper_offset: int) -> Any:
    """Return `space` in the types of `library`, whose integer ranges end at max + the offset."""

    def convert(distribution: Distribution) -> Any:
        if distribution.kind == "choice":
            return library.choice(distribution.values)
        low, high = distribution.values
        if distribution.kind == "float":
            return (library.loguniform if distribution.log else library.uniform)(low, high)
        create_domain = library.lograndint if distribution.log else library.randint
        return create_domain(low, high + upper_offset)

    return {key: convert(distribution) for key, distribution in space.items()}


class _Peer(SearchMethod):
    """Starts trials until the compute or the problem's configs run out."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._trial_count, self._is_exhausted = problem, 0, False

    @abstractmethod
    def _add_trial(self, trial_number: int) -> FlatConfig:
        """Return the params of a new trial."""

    @abstractmethod
    def _report_result(self, trial_number: int, result: dict[str, Any], is_last: bool) -> bool:
        """Return True if the trial continues, which it cannot if `is_last`."""

    def start_trial(self) -> tuple[int, FlatConfig] | None:
        if self._is_exhausted:
            return None
        self._trial_count += 1
        return self._trial_count, self._add_trial(self._trial_count)

    def discard_trial(self, trial_number: int) -> None:
        self._is_exhausted = True

    def report_evaluation(self, trial_number: int, index: int, point: CurvePoint) -> bool:
        # A peer would ignore a failed trial. With a poor loss, it learns to avoid the config.
        has_diverged = not math.isfinite(point.loss)
        result = {
            "loss": self._problem.worst_loss if has_diverged else point.loss,
            "epochs": EVALUATION_EPOCHS[index],
            "training_iteration": index + 1,
        }
        return self._report_result(trial_number, result, has_diverged)


class RandomAsha(_Peer):
    """Random search with Ray's `ASHAScheduler`."""

    def __init__(self, problem: Problem, seed: int) -> None:
        super().__init__(problem)
        self._suggest = make_random_suggester(random.Random(seed))
        self._scheduler: Any = tune.schedulers.ASHAScheduler(mode="min", **_ASHA_OPTIONS)

    def _sample_params(self, trial_number: int) -> FlatConfig:
        return {key: self._suggest(key, values) for key, values in self._problem.space.items()}

    def _add_trial(self, trial_number: int) -> FlatConfig:
        self._scheduler.on_trial_add(None, SimpleNamespace(trial_id=trial_number))
        return self._sample_params(trial_number)

    def _report_result(self, trial_number: int, result: dict[str, Any], is_last: bool) -> bool:
        trial = SimpleNamespace(trial_id=trial_number)
        decision = self._scheduler.on_trial_result(None, trial, result)
        return decision != self._scheduler.STOP and not is_last


class OptunaAsha(RandomAsha):
    """Ray's `OptunaSearch` with Ray's `ASHAScheduler`."""

    def __init__(self, problem: Problem, seed: int) -> None:
        super().__init__(problem, seed)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._searcher = OptunaSearch(metric="loss", mode="min", seed=seed)
        self._searcher.set_search_properties(None, None, _convert_space(problem.space, tune, 1))

    def _sample_params(self, trial_number: int) -> FlatConfig:
        return self._searcher.suggest(str(trial_number)) or {}

    def _report_result(self, trial_number: int, result: dict[str, Any], is_last: bool) -> bool:
        if super()._report_result(trial_number, result, is_last):
            self._searcher.on_trial_result(str(trial_number), result)
            return True
        self._searcher.on_trial_complete(str(trial_number), result)
        return False


class SyneTuneAshaCqr(_Peer):
    """Syne Tune's `ASHACQR`: ASHA with conformal quantile regression."""

    def __init__(self, problem: Problem, seed: int) -> None:
        super().__init__(problem)
        logging.getLogger("syne_tune").setLevel(logging.ERROR)
        space = _convert_space(problem.space, config_space, 0)
        self._scheduler = ASHACQR(space, random_seed=seed, **_ASHA_OPTIONS)
        self._trials: dict[int, Trial] = {}

    def _add_trial(self, trial_number: int) -> FlatConfig:
        params: FlatConfig = self._scheduler.suggest().config
        self._trials[trial_number] = Trial(trial_number, params, datetime.now())
        self._scheduler.on_trial_add(self._trials[trial_number])
        return params

    def _report_result(self, trial_number: int, result: dict[str, Any], is_last: bool) -> bool:
        decision = self._scheduler.on_trial_result(self._trials[trial_number], result)
        return decision == "CONTINUE" and not is_last


PEERS = {"OptunaSearch": OptunaAsha, "random": RandomAsha, "ASHACQR": SyneTuneAshaCqr}
