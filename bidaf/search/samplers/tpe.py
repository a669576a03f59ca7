"""The default sampler: Optuna's TPE proposes, and a model of the learning curves refines."""

import itertools
import random
import warnings
from functools import cached_property

import numpy as np
import optuna
from optuna.trial import TrialState
from threadpoolctl import threadpool_limits

from bidaf.search.optuna_conversion import create_frozen_trial, create_study, suggest_value
from bidaf.search.samplers.acquisition import (
    Acquisition,
    create_expected_improvement,
    create_novelty,
    refine_points,
)
from bidaf.search.samplers.base import Sampler
from bidaf.search.samplers.encoding import SpaceEncoder
from bidaf.search.samplers.history import History, collect_history
from bidaf.search.space import TrialConfig
from bidaf.settings import FlatConfig

_INITIAL_TRIAL_COUNT, _INITIAL_CANDIDATE_COUNT, _INITIAL_RADIUS = 8, 16, 0.25
_TPE_PROPOSAL_COUNT, _LEADER_COUNT = 8, 5
_SAMPLES_PER_PROPOSAL = 2  # With TPE's default of 24, its proposals are too similar.
_RESOLVED_POINT_COUNT = 3
_MIN_RADIUS, _MAX_RADIUS = 0.08, 0.5  # Proposals with a small one refine, and the others explore.


class ScreenedTPESampler(Sampler):
    """Keeps no state between proposals, so a resumed search proposes what it would have."""

    warm_start_point_count = 3

    @cached_property
    def _encoder(self) -> SpaceEncoder:
        return SpaceEncoder(self.state.config.space)

    def _ask_optuna(self, history: History, seed: int) -> list[FlatConfig]:
        """Return TPE's proposals. A trial's value is its best score, at any fidelity."""
        config = self.state.config
        with warnings.catch_warnings(
            action="ignore", category=optuna.exceptions.ExperimentalWarning
        ):
            sampler = optuna.samplers.TPESampler(
                seed=seed,
                n_startup_trials=0,
                n_ei_candidates=_SAMPLES_PER_PROPOSAL,
                multivariate=True,
                group=True,
            )
        study = create_study(sampler=sampler)
        for index, trial in enumerate(history.trials):
            scores = history.scores[history.indices == index]
            result = {"value": scores.max()} if len(scores) else {"state": TrialState.RUNNING}
            params = config.clip_to_space(trial.params)
            study.add_trial(create_frozen_trial(config.space, params, **result))
        return [
            {key: suggest_value(trial, key, values) for key, values in config.space.items()}
            for trial in (study.ask() for _ in range(_TPE_PROPOSAL_COUNT))
        ]

    def _resolve_point(self, point: np.ndarray) -> TrialConfig:
        values = self._encoder.decode(point)
        return self.space.sample_config(lambda key, _: values[key])

    def _encode(self, configs: list[TrialConfig]) -> np.ndarray:
        return self._encoder.encode([config.params for config in configs])

    def _select_best(
        self, configs: list[TrialConfig], acquisition: Acquisition
    ) -> TrialConfig | None:
        return configs[acquisition(self._encode(configs)).argmax()] if configs else None

    @threadpool_limits.wrap(1, "blas")  # More threads are slower here, and take the trials' cores.
    def propose(self, rng: random.Random) -> TrialConfig | None:
        encoder, history = self._encoder, collect_history(self.scheduler)
        tried = encoder.encode([trial.params for trial in history.trials])
        if len(history.trials) < _INITIAL_TRIAL_COUNT or len(set(history.indices)) < 2:
            configs = itertools.islice(self.iter_random_configs(rng), _INITIAL_CANDIDATE_COUNT)
            return self._select_best([*configs], create_novelty(encoder, tried, _INITIAL_RADIUS))
        seed = rng.getrandbits(32)
        generator = np.random.default_rng(seed)
        radius = _MIN_RADIUS * (_MAX_RADIUS / _MIN_RADIUS) ** rng.random()
        acquisition = create_expected_improvement(encoder, tried, history, radius)
        proposals = encoder.encode(self._ask_optuna(history, seed))
        leaders = tried[history.indices[np.argsort(-history.scores, kind="stable")[:_LEADER_COUNT]]]
        points = encoder.fill_inactive(np.concatenate([proposals, leaders]), generator)
        points = refine_points(points, acquisition, encoder, generator)
        # Resolving a point drops its inactive settings, which changes its value.
        new_configs = filter(self.is_new, map(self._resolve_point, points))
        best = self._select_best(
            [*itertools.islice(new_configs, _RESOLVED_POINT_COUNT)], acquisition
        )
        return best or next(self.iter_random_configs(rng), None)
