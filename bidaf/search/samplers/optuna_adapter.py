"""Any sampler of `optuna.samplers`, as `sampler: optuna:NAME`."""

import random
from functools import partial
from typing import Any

import optuna
from optuna.trial import TrialState

from bidaf.errors import UserError
from bidaf.runs.schema import Trial
from bidaf.search.optuna_conversion import (
    create_frozen_trial,
    create_optuna_sampler,
    create_study,
    suggest_value,
)
from bidaf.search.registry import OPTUNA_PREFIX
from bidaf.search.samplers.base import Sampler
from bidaf.search.schedulers import Scheduler
from bidaf.search.space import TrialConfig

_EXTRA_ATTEMPTS = 10


class OptunaSampler(Sampler):
    """Drives one Optuna study by ask and tell.

    A trial's value is its score at the first rung, the only one that all trials reach, or its best
    score if there are no rungs. A resumed search restores the trials, but not a sampler's own
    state, such as the covariance of CMA-ES.
    """

    def __init__(self, settings: Any, scheduler: Scheduler) -> None:
        super().__init__(settings, scheduler)
        config = self.state.config
        seed = (config.seed + len(self.state.trials)) % 2**32  # A resume must not repeat itself.
        sampler = create_optuna_sampler(config.sampler.removeprefix(OPTUNA_PREFIX), settings, seed)
        self._study = create_study(sampler=sampler)
        # Exhaustive samplers call this at their end, which is an error outside `Study.optimize`.
        self._study.stop = lambda: None  # type: ignore[method-assign]
        self._proposals: list[tuple[TrialConfig, optuna.Trial]] = []  # Those with no result.
        self._reported_numbers: set[int] = set()

    def propose(self, rng: random.Random) -> TrialConfig | None:
        # After a resume, a quasi-random sampler repeats its sequence from the start.
        for _ in range(len(self.state.trials) + _EXTRA_ATTEMPTS):
            try:
                optuna_trial = self._study.ask()
                config = self.space.sample_config(partial(suggest_value, optuna_trial))
            except (ImportError, ValueError) as error:
                raise UserError(f"sampler {self.state.config.sampler}: {error}") from error
            if self.is_new(config):
                self._proposals.append((config, optuna_trial))
                return config
            self._study.tell(optuna_trial, state=TrialState.FAIL)
        return next(self.iter_random_configs(rng), None)

    def _get_value(self, trial: Trial) -> float | None:
        config = self.state.config
        if self.state.rungs:
            first = next((evaluation for evaluation in trial.curve if evaluation.rung == 0), None)
            return first.get_signed_metric(config.asha.metric) if first else None
        best = trial.get_best_evaluation(config.objective)
        is_final = trial.state in ("completed", "stopped")
        return best.get_signed_metric(config.objective) if best and is_final else None

    def tell(self, trial: Trial) -> None:
        super().tell(trial)
        value = self._get_value(trial)
        if trial.number in self._reported_numbers or (value is None and trial.state == "running"):
            return
        self._reported_numbers.add(trial.number)
        state = TrialState.PRUNED if value is None else TrialState.COMPLETE
        if match := next((p for p in self._proposals if p[0].params == trial.params), None):
            self._proposals.remove(match)
            self._study.tell(match[1], value, state)
        else:
            config = self.state.config
            params = config.clip_to_space(trial.params)  # Optuna rejects a value out of range.
            self._study.add_trial(
                create_frozen_trial(config.space, params, value=value, state=state)
            )
