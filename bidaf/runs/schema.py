"""The JSON records of a run. Field names are stored, and must not change."""

from typing import Any, Literal

from pydantic import BaseModel

from bidaf.runs.layout import TrialLayout
from bidaf.runs.search_config import Distribution, MetricName, SearchConfig

RUN_FORMAT_VERSION = 1
TrialState = Literal["running", "completed", "stopped", "diverged", "failed"]
_MIN_UNTUNED_GAIN = 1.0  # In F1.


class SpaceRevision(BaseModel):
    """A change of a run's `space`."""

    time: str
    trial_count: int  # The trials that had started before it.
    changes: list[str]
    previous_space: dict[str, Distribution]


class RunManifest(BaseModel):
    """`run.json`: what a run searches, and from which inputs."""

    format: int = RUN_FORMAT_VERSION
    search: SearchConfig
    command: str  # The latest one that ran it.
    inputs: dict[str, str]  # The fingerprint of each source.
    assets: dict[str, str]  # Content hashes, by name.
    rungs: list[float]  # In epochs.
    code: str  # The source hash when the run started.
    versions: dict[str, str]
    plugins: dict[str, str] = {}  # The module of each plugin component. Only shown, never imported.
    id: str = ""  # Identifies the run to other tools, wherever it moves. Empty in earlier releases.
    revisions: list[SpaceRevision] = []


class TrialUsage(BaseModel):
    """How fast a trial trains, and on what. None is unknown."""

    examples_per_second: float | None = None
    memory_bytes: int | None = None
    device: str = ""


class SearchProgress(BaseModel):
    """`progress.json`: what changes between evaluations."""

    seconds: float = 0.0  # Wall time, over all resumes.
    epochs: dict[int, float] = {}  # Of each unfinished trial.
    waiting: list[int] = []  # The unfinished trials that have no worker.
    usage: dict[int, TrialUsage] = {}  # Of each unfinished trial.


class Evaluation(BaseModel):
    """One point of a learning curve. Scores are on dev, in percent, and untuned unless so named."""

    step: int
    examples: int
    epochs: float
    rung: int | None = None
    snapshot: bool = False
    nll: float
    train_nll: float
    f1: float
    em: float
    avna: float
    answerable_f1: float | None = None
    answerable_em: float | None = None
    unanswerable_em: float | None = None
    # These four are None in records of release 0.7.0.
    tuned_f1: float | None = None  # With the threshold tuned out of fold.
    tuned_em: float | None = None
    threshold: float | None = None  # Tuned on all of dev.
    beats_no_answer: bool | None = None  # Whether `tuned_f1` significantly beats never answering.
    lr: float = 0.0
    seconds: float = 0.0  # The trial's worker time so far.
    search_seconds: float = 0.0  # The worker time of all trials so far.

    @property
    def is_above_baseline(self) -> bool:
        """Whether the model beats always predicting no answer."""
        if self.beats_no_answer is not None:
            return self.beats_no_answer
        if self.answerable_f1 is None or self.unanswerable_em is None:
            return self.f1 > 0
        # `f1` is a weighted mean of the two parts, which gives the unanswerable fraction.
        difference = self.answerable_f1 - self.unanswerable_em
        unanswerable_fraction = (self.answerable_f1 - self.f1) / difference if difference else 0.5
        return self.f1 > 100 * unanswerable_fraction + _MIN_UNTUNED_GAIN

    def get_ranking_field(self, metric: MetricName) -> str:
        """Return the field that ranks this evaluation. Never answering must not win by F1 or EM."""
        if metric == "nll" or not self.is_above_baseline:
            return "nll"
        return metric if self.tuned_f1 is None else f"tuned_{metric}"

    def get_signed_metric(self, metric: MetricName) -> float:
        """Return the ranking field, signed so that higher is better. Any F1 outranks any NLL."""
        field = self.get_ranking_field(metric)
        return -self.nll if field == "nll" else float(getattr(self, field))

    def get_sort_key(self, metric: MetricName) -> tuple[float, float]:
        """Return a key that is greater for the better evaluation. NLL breaks ties."""
        return self.get_signed_metric(metric), -self.nll


def select_best(curve: list[Evaluation], metric: MetricName) -> Evaluation | None:
    """Return the evaluation whose checkpoint a trial retains."""
    candidates = [evaluation for evaluation in curve if evaluation.tuned_f1 is not None]
    if untuned := [evaluation for evaluation in curve if evaluation.tuned_f1 is None]:
        # Of the checkpoints that release 0.7.0 evaluated, only this one was stored.
        stored = max(untuned, key=lambda e: (0 if metric == "nll" else getattr(e, metric), -e.nll))
        candidates.insert(0, stored)
    return max(candidates, key=lambda evaluation: evaluation.get_sort_key(metric), default=None)


class Trial(TrialLayout):
    """`trial.json`: one config, its state and its learning curve."""

    state: TrialState = "running"
    params: dict[str, Any]  # The values that the search chose.
    settings: dict[str, Any]  # Every setting that has an effect, by dotted key.
    assets: dict[str, str]  # Content hashes, by role.
    code: list[str] = []  # A hash for each version of the source that trained it.
    curve: list[Evaluation] = []
    error: str | None = None
    seconds: float = 0.0
    training_seconds: float = 0.0
    host: str = ""
    device: str = ""
    is_added: bool = False  # By `add`, so that it does not count toward `budget.trials`.
    examples: int = 0  # Trained so far. 0 in records of earlier releases.
    # These three are None in records of earlier releases.
    memory_bytes: int | None = None  # The peak: of tensors on a GPU, and otherwise of the process.
    parameter_count: int | None = None  # Trainable parameters.
    inference_mflops: float | None = None  # For one question of a reference length.

    @property
    def has_failed(self) -> bool:
        """Whether the trial ended in an error, or diverged."""
        return self.state in ("diverged", "failed")

    @property
    def usage(self) -> TrialUsage:
        """The mean training speed, the peak memory and the device."""
        examples = self.examples or (self.curve[-1].examples if self.curve else 0)
        speed = examples / self.training_seconds if examples and self.training_seconds else None
        return TrialUsage(
            examples_per_second=speed, memory_bytes=self.memory_bytes, device=self.device
        )

    def get_best_evaluation(self, metric: MetricName) -> Evaluation | None:
        """Return the evaluation of the trial's best checkpoint, if it has one."""
        return select_best(self.curve, metric)


class StepMetrics(BaseModel):
    """The state of training at one optimizer step."""

    examples: int  # Trained so far.
    loss: float  # The mean over the step's batch, with any auxiliary loss.
    lr: float
    gradient_norm: float  # Before clipping.


class TrialResult(BaseModel):
    """What a worker reports after an interval of training."""

    state: TrialState = "running"
    step: int = 0
    epochs: float = 0.0
    examples: int = 0
    steps: tuple[StepMetrics, ...] = ()  # A sample of the interval's steps.
    memory_bytes: int = 0
    evaluation: Evaluation | None = None
    seconds: float = 0.0
    training_seconds: float = 0.0
    error: str | None = None
    storage_failed: bool = False  # `error` is the storage's, and not the trial's.
    note: str | None = None
    host: str = ""
    device: str = ""
