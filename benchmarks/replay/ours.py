"""This project's controller, sampler and scheduler, as a search method of the simulation."""

import math
import zlib
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

from benchmarks.replay.problem import (
    EVALUATION_EPOCHS,
    FIRST_RUNG,
    MAX_EPOCHS,
    REDUCTION_FACTOR,
    CurvePoint,
    Problem,
)
from benchmarks.replay.simulation import SearchMethod
from bidaf.runs.schema import Evaluation, TrialResult
from bidaf.runs.search_config import RankedConfig, SearchConfig
from bidaf.search.callbacks import Callback
from bidaf.search.controller import SearchController
from bidaf.search.samplers.factory import create_sampler
from bidaf.search.schedulers import Decision, create_scheduler
from bidaf.search.space import SearchSpace, SuggestFunction, TrialConfig
from bidaf.search.state import SearchState
from bidaf.settings import FlatConfig
from bidaf.train.settings import TrainSettings, TrialSettings

TRIAL_COUNT = 64


class _ProblemSpace(SearchSpace):
    """A space whose keys are not BiDAF's. Its configs differ in `train.seed`, as a stand-in."""

    def sample_config(
        self, suggest: SuggestFunction, start_values: FlatConfig | None = None
    ) -> TrialConfig:
        params = start_values or {
            key: suggest(key, values) for key, values in self._search.space.items()
        }
        train = TrainSettings(seed=zlib.crc32(repr(params).encode()))
        return TrialConfig(params, TrialSettings(train=train))


class ControllerMethod(SearchMethod):
    """The product's controller, with a writer that stores nothing."""

    def __init__(self, problem: Problem, seed: int, **fields: Any) -> None:
        """`fields` replace those of the `SearchConfig`."""
        protocol = {
            "name": "replay",
            "space": problem.space,
            "seed": seed,
            "objective": "nll",
            "budget": {"trials": TRIAL_COUNT, "epochs": MAX_EPOCHS},
            "asha": {"first_rung": FIRST_RUNG, "reduction": REDUCTION_FACTOR},
        }
        search = SearchConfig.model_validate(protocol | fields)
        self.state = SearchState(search, list(EVALUATION_EPOCHS[:-1]))
        manifest, directory = SimpleNamespace(assets=defaultdict(str)), SimpleNamespace(absolute="")
        run: Any = SimpleNamespace(manifest=manifest, directory=directory)
        writer: Any = SimpleNamespace(
            run=run, save_trial=lambda _: None, clear_trial=lambda _: None
        )
        self.sampler = create_sampler(create_scheduler(self.state))
        self.sampler.space = _ProblemSpace(search)
        self._controller = SearchController(writer, self.sampler, Callback(None, run, self.state))

    def _report_result(self, trial_number: int, **fields: Any) -> bool:
        decision = self._controller.on_trial_result(trial_number, TrialResult(**fields))
        return decision == Decision.CONTINUE

    def rank_trials(self) -> list[RankedConfig]:
        """Return the trials so far, as `warm_start` would load them."""
        keys = self.sampler.scheduler.compute_rank_keys()
        return [
            RankedConfig(params=self.state.trials[number].params, rank=(index + 0.5) / len(keys))
            for index, number in enumerate(sorted(keys, key=keys.__getitem__))
        ]

    def start_trial(self) -> tuple[int, FlatConfig] | None:
        task = self._controller.get_next_task()
        return (task.trial.number, task.trial.params) if task else None

    def discard_trial(self, trial_number: int) -> None:
        self.state.is_space_exhausted = True
        self._report_result(trial_number, state="stopped")

    def report_progress(self, trial_number: int, epochs: float) -> bool:
        return self._report_result(trial_number, epochs=epochs)

    def report_evaluation(self, trial_number: int, index: int, point: CurvePoint) -> bool:
        seconds = point.compute - self._controller.running[trial_number].seconds
        if not math.isfinite(point.loss):
            return self._report_result(trial_number, state="diverged", seconds=seconds)
        epochs, rung = EVALUATION_EPOCHS[index], index if index < len(self.state.rungs) else None
        unused_metrics = dict.fromkeys(("examples", "train_nll", "f1", "em", "avna"), 0)
        evaluation = Evaluation.model_validate(
            {"step": index, "epochs": epochs, "rung": rung, "nll": point.loss} | unused_metrics
        )
        state = "completed" if rung is None else "running"
        return self._report_result(
            trial_number, state=state, epochs=epochs, evaluation=evaluation, seconds=seconds
        )
