"""The names under which TensorBoard and MLflow show a trial's metrics."""

from bidaf.runs.schema import Evaluation, StepMetrics

_DEV_FIELDS = "nll", "f1", "em", "tuned_f1", "tuned_em", "avna", "answerable_f1", "unanswerable_em"


def get_step_scalars(step: StepMetrics) -> dict[str, float]:
    """Return the metrics of a training step, by name."""
    return {f"train/{name}": value for name, value in step if name != "examples"}


def get_evaluation_scalars(evaluation: Evaluation) -> dict[str, float]:
    """Return the metrics of an evaluation, by name."""
    scalars = {f"dev/{name}": getattr(evaluation, name) for name in _DEV_FIELDS}
    scalars["train/nll"] = evaluation.train_nll
    return {name: value for name, value in scalars.items() if value is not None}
