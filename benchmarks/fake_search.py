"""A cheap objective in place of training, run through the real controller."""

import contextlib
import math
import random
from pathlib import Path
from typing import Any

from bidaf.runs.reader import Run
from bidaf.runs.schema import Evaluation, TrialResult
from bidaf.search.api import execute_search
from bidaf.search.config.loader import load_search
from bidaf.search.executors.base import Executor
from bidaf.search.executors.local import LocalExecutor
from bidaf.train.task import TrialTask

FAKE_SEARCH_PATH = Path(__file__).with_name("fake_search.yaml")
_STEPS_PER_EPOCH = 1000


def compute_regret(settings: dict[str, Any]) -> float:
    """Return how much higher the NLL of `settings` is than that of the best settings."""
    return float(
        (math.log10(settings["train.lr"]) + 2.7) ** 2 / 2
        + 8 * (settings["model.dropout"] - 0.15) ** 2
        + math.log2(settings["model.hidden"] / 96) ** 2 / 8
        + 0.2 * (settings["model.encoder.cell"] == "lstm")
        + 0.2 * (settings["model.chars.encoder"] == "none")
    )


class FakeTrialRunner(contextlib.AbstractContextManager["FakeTrialRunner"]):
    """Reports a noisy learning curve, at one second an epoch. The class is its own factory."""

    def __init__(self, task: TrialTask, thread_count: int = 1) -> None:
        self.task, self._evaluation_count = task, len(task.trial.curve)

    def __exit__(self, *exception: object) -> None:
        pass

    def run_interval(self) -> TrialResult:
        """Return the evaluation at the next rung, or the final one."""
        rung, settings = self._evaluation_count, self.task.trial.settings
        self._evaluation_count += 1
        start_epochs, epochs = [0.0, *self.task.rungs, self.task.epochs][rung : rung + 2]
        is_final = rung == len(self.task.rungs)
        noise = random.Random(f"{settings} {epochs}").gauss(0, 0.05)
        nll = 2.5 + compute_regret(settings) + 0.5 / epochs**0.5 + noise
        step, f1 = round(epochs * _STEPS_PER_EPOCH), max(0.0, 95 - 10 * nll)
        evaluation = Evaluation(
            step=step,
            examples=step,
            epochs=epochs,
            rung=None if is_final else rung,
            nll=nll,
            train_nll=nll - 0.1 * epochs,
            f1=f1,
            em=0.95 * f1,
            avna=f1,
        )
        return TrialResult(
            state="completed" if is_final else "running",
            step=step,
            epochs=epochs,
            evaluation=evaluation,
            seconds=epochs - start_epochs,
        )


def run_fake_search(out: Path, overrides: dict[str, Any], executor: Executor | None = None) -> Run:
    """Run or resume the search of `fake_search.yaml`, by default in this process."""
    search = load_search(FAKE_SEARCH_PATH, overrides)
    return execute_search(search, out, ["fake"], executor or LocalExecutor(FakeTrialRunner))
