"""LCBench, through the ONNX surrogate of YAHPO Gym: multilayer perceptrons on 34 data sets."""

import copy
import random
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.replay.problem import (
    EVALUATION_EPOCHS,
    MAX_EPOCHS,
    CurveLookup,
    CurvePoint,
    Problem,
)
from bidaf.errors import UserError
from bidaf.runs.search_config import Distribution
from bidaf.search.space import make_random_suggester
from bidaf.settings import FlatConfig

# Designs are chosen on the odd tasks, and reported on the even ones.
TASK_IDS = {"even": range(2, 36, 2), "odd": [1, 3, *range(7, 36, 2)]}
_REFERENCE_CONFIG_COUNT = 5000
_SPACE = {  # In the order of the surrogate's inputs.
    "batch_size": Distribution(kind="int", values=[16, 512], log=True),
    "learning_rate": Distribution(kind="float", values=[1e-4, 0.1], log=True),
    "momentum": Distribution(kind="float", values=[0.1, 0.99]),
    "weight_decay": Distribution(kind="float", values=[1e-5, 0.1]),
    "layers": Distribution(kind="int", values=[1, 5]),
    "units": Distribution(kind="int", values=[64, 1024], log=True),
    "dropout": Distribution(kind="float", values=[0.0, 1.0]),
}


class LCBenchProblem(Problem):
    """One task. The loss is the validation error, and every epoch has the same cost."""

    def __init__(
        self, session: onnxruntime.InferenceSession, task_id: int, references: list[FlatConfig]
    ) -> None:
        self.space, self._session, self._task_id = _SPACE, session, task_id
        self._epochs: tuple[int, ...] = EVALUATION_EPOCHS
        losses = self._predict_losses([(MAX_EPOCHS, config) for config in references])
        self.best_loss, self.median_loss = np.quantile(losses, [0, 0.5])
        self.worst_loss = 100

    def _predict_losses(self, inputs: list[tuple[int, FlatConfig]]) -> list[float]:
        rows = [[epoch, *(config[key] for key in _SPACE)] for epoch, config in inputs]
        feed = {
            "x_cat": np.full((len(rows), 1), self._task_id, np.int32),
            "x_cont": np.array(rows, np.float32),
        }
        return list(map(float, 100 - self._session.run(None, feed)[0][:, 1]))

    def _predict_curve(self, config: FlatConfig) -> list[CurvePoint]:
        losses = self._predict_losses([(epoch, config) for epoch in self._epochs])
        points = zip(EVALUATION_EPOCHS, losses, strict=True)
        return [CurvePoint(epoch / MAX_EPOCHS, loss) for epoch, loss in points]

    def shorten(self) -> "LCBenchProblem":
        """Return this task with each evaluation one rung earlier, so about a third as long."""
        problem = copy.copy(self)
        problem._epochs = 1, *EVALUATION_EPOCHS[:-1]
        return problem

    def create_lookup(self) -> CurveLookup:
        return self._predict_curve


def load_lcbench(path: Path, tasks: str) -> list[LCBenchProblem]:
    """Return the `even` or the `odd` tasks of the surrogate at `path`."""
    if tasks not in TASK_IDS:
        raise UserError(f"--tasks is {tasks}, but must be one of: {', '.join(TASK_IDS)}.")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path.read_bytes(), options)
    suggest = make_random_suggester(random.Random(0))
    references = [
        {key: suggest(key, distribution) for key, distribution in _SPACE.items()}
        for _ in range(_REFERENCE_CONFIG_COUNT)
    ]
    return [LCBenchProblem(session, task_id, references) for task_id in TASK_IDS[tasks]]
