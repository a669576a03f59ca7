"""The task that the controller sends to a worker."""

from pydantic import BaseModel

from bidaf.runs.schema import Trial
from bidaf.runs.search_config import MetricName


class TrialTask(BaseModel):
    """Everything that a `TrialRunner` requires to start or resume a trial."""

    run: str  # The path or URI of the run directory.
    trial: Trial
    epochs: float  # The full length of the trial.
    rungs: list[float]  # In epochs.
    objective: MetricName
    checkpoint_seconds: float  # The interval between periodic checkpoints.
    cpu_only: bool = False
