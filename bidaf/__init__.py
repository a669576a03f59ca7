"""Hyperparameter search for BiDAF on SQuAD 2.0."""

from typing import TYPE_CHECKING

from bidaf.lazy import make_lazy_getattr

if TYPE_CHECKING:
    from bidaf.data.types import Question
    from bidaf.errors import UserError
    from bidaf.inference.prediction_files import evaluate, predict
    from bidaf.inference.predictor import Predictor
    from bidaf.runs.reader import Run

__version__ = "0.9.0"
__all__ = ["Predictor", "Question", "Run", "UserError", "evaluate", "predict"]
__getattr__ = make_lazy_getattr(
    {
        "Predictor": "bidaf.inference.predictor",
        "Question": "bidaf.data.types",
        "Run": "bidaf.runs.reader",
        "UserError": "bidaf.errors",
        "evaluate": "bidaf.inference.prediction_files",
        "predict": "bidaf.inference.prediction_files",
    }
)
