"""A resolved search, as `run.json` stores it. It needs neither its file nor its presets."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field, PositiveFloat, field_validator

from bidaf.data.settings import DEFAULT_VECTORS, DataSettings
from bidaf.settings import FlatConfig, Settings

if TYPE_CHECKING:
    from bidaf.model.size import ModelSize

MetricName = Literal["f1", "em", "nll"]
MAX_TRIALS = 100_000
_DEFAULT_TRIAL_COUNT = 32


class BudgetSettings(Settings):
    """The `budget` keys."""

    trials: int | None = Field(
        None,
        ge=1,
        le=MAX_TRIALS,
        description=f"Number of trials. Null: {_DEFAULT_TRIAL_COUNT}, or all of a grid.",
    )
    epochs: float = Field(
        3.0, gt=0, le=1000, description="Maximum for one trial. May be a fraction."
    )
    hours: float | None = Field(
        None, gt=0, description="Wall time, over all resumes. Null: no limit."
    )


class LimitSettings(Settings):
    """The `limits` keys. They are named as the fields of `ModelSize`."""

    parameter_count: int | None = Field(
        None, ge=1, description="No model with more trainable parameters starts. Null: no limit."
    )
    inference_mflops: float | None = Field(
        None, gt=0, description="No model with more MFLOPs for a question starts. Null: no limit."
    )

    @property
    def is_set(self) -> bool:
        """Whether there is any limit."""
        return bool(self.parameter_count or self.inference_mflops)

    def describe_excess(self, size: "ModelSize | None") -> str | None:
        """Return how `size` exceeds a limit. None if it does not, or if it is unknown."""
        for name, limit in self:
            if size and limit and (value := getattr(size, name)) > limit:
                return f"its {name} of {value:,} exceeds limits.{name}={limit:,}"
        return None


class AshaSettings(Settings):
    """The `asha` keys."""

    enabled: bool = Field(True, description="Stop poor trials early. A grid never does.")
    first_rung: float = Field(0.25, gt=0, description="Epochs before the first decision.")
    reduction: float = Field(
        3.0,
        ge=1.5,
        description="Reduction factor: a rung promotes 1 in this many trials, and the next rung is "
        "this many times later.",
    )
    metric: MetricName = Field("nll", description="The metric of rungs: `nll`, `f1` or `em`.")
    pause: bool = Field(
        True, description="Pause a trial until its rung has enough results to promote it."
    )
    finalists: int = Field(
        3, ge=1, description="With `pause`, the minimum number of trials that complete."
    )
    least_steps: int = Field(50, ge=1, description="Minimum number of steps before the first rung.")

    @property
    def min_completed_trials(self) -> int:
        """How many of the best trials at a rung are never stopped."""
        return self.finalists if self.pause else 1


class ResourceSettings(Settings):
    """The `resources` keys."""

    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="`auto`: GPUs if the cluster has any, or can scale to any."
    )
    cpus: int = Field(1, ge=1, description="Cores, and so threads, for each trial.")
    trials_per_gpu: int | None = Field(
        None, ge=1, le=100, description="Null: 2, if the GPU's memory and the cores allow."
    )
    concurrency: int | None = Field(
        None, ge=1, description="Maximum number of trials at once. Null: as many as fit."
    )
    checkpoint_minutes: float = Field(
        5.0, gt=0, description="Maximum interval between resume checkpoints."
    )
    timeout_seconds: float = Field(
        60.0, gt=0, description="A silent worker that uses no CPU for this long is replaced."
    )
    wait_minutes: float = Field(
        20.0, gt=0, description="How long to wait for a node while none can run a trial."
    )


class SearchSettings(Settings):
    """The keys of a search file that apply to the whole search."""

    data: DataSettings = DataSettings()
    budget: BudgetSettings = BudgetSettings()
    limits: LimitSettings = LimitSettings()
    asha: AshaSettings = AshaSettings()
    resources: ResourceSettings = ResourceSettings()
    objective: MetricName = Field(
        "f1", description="Ranks checkpoints and trials: tuned `f1`, tuned `em`, or `nll`."
    )
    sampler: str = Field(
        "tpe", description="`tpe`, `random`, `optuna:NAME` for any Optuna sampler, or a plugin's."
    )
    scheduler: str | None = Field(
        None,
        description="`asha`, `fifo` or a plugin's. Null: `asha` for a space, if `asha.enabled`.",
    )
    rungs: list[PositiveFloat] | None = Field(
        None, description="Epochs at which every trial is evaluated. Null: the scheduler's."
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the sampler.")
    keep_weights: int | None = Field(
        50, ge=1, description="Number of best trials that retain their weights. Null: all."
    )

    @field_validator("sampler", "scheduler")
    @classmethod
    def _normalize_name(cls, name: str | None) -> str | None:
        return name and name.strip().lower()


class Distribution(BaseModel):
    """The values of one key under `space`, and the conditions under which it is sampled."""

    kind: Literal["choice", "int", "float"]
    values: list[Any]  # The choices, or the two bounds.
    log: bool = False
    when: dict[str, list[Any]] = {}

    def contains(self, value: Any) -> bool:
        """Return True if `value` can be sampled."""
        if self.kind == "choice":
            return value in self.values
        return value is not None and bool(value == self.clip(value))

    def clip(self, value: Any) -> Any:
        """Return the nearest number that can be sampled. A choice or None is returned as it is."""
        if self.kind == "choice" or value is None:
            return value
        value = min(max(value, self.values[0]), self.values[1])
        return round(value) if self.kind == "int" else value

    def is_enabled(self, settings: FlatConfig) -> bool:
        """Return True if the active `settings` meet every condition."""
        return all(settings.get(key) in allowed for key, allowed in self.when.items())


class FixedConfig(BaseModel):
    """A point of a grid, or of `start_from`."""

    params: FlatConfig  # Its label in tables.
    values: FlatConfig  # The settings that it changes.


class RankedConfig(BaseModel):
    """A trial of a `warm_start` run."""

    params: FlatConfig  # Its values for the keys of this search's space. They may be out of range.
    rank: float  # Among the trials of its run, in (0, 1). Higher is better.


class SearchConfig(SearchSettings):
    """A search file after validation, with its presets and overrides applied."""

    name: str
    synthetic: bool = False
    vectors: dict[str, str] = DEFAULT_VECTORS
    fixed: FlatConfig = {}  # The settings of every trial.
    space: dict[str, Distribution] = {}
    points: list[FixedConfig] = []
    parents: dict[str, FlatConfig] = {}  # The model settings of each `train.init_from`.
    warm_start: list[str] = []  # Locations of runs.
    warm_start_trials: dict[str, list[RankedConfig]] = {}  # By run.
    sampler_options: dict[str, Any] = {}
    scheduler_options: dict[str, Any] = {}
    callbacks: dict[str, dict[str, Any] | None] = {}  # Settings by name. None turns one off.

    @property
    def scheduler_name(self) -> str:
        """`scheduler`, or its default."""
        return self.scheduler or ("asha" if self.space and self.asha.enabled else "fifo")

    @property
    def max_trials(self) -> int:
        """`budget.trials`, or its default."""
        if self.space:
            return self.budget.trials or _DEFAULT_TRIAL_COUNT
        return min(self.budget.trials or MAX_TRIALS, len(self.points))

    def select_space_values(self, settings: FlatConfig) -> FlatConfig:
        """Return the params with which this space would give a trial's active `settings`."""
        # A plugin's embedding that is disabled has no settings at all.
        values = {key: False for key in self.space if key.endswith(".enabled")} | settings
        return {
            key: values[key]
            for key, distribution in self.space.items()
            if key in values and distribution.is_enabled(values)
        }

    def clip_to_space(self, params: FlatConfig) -> FlatConfig:
        """Return the nearest values in the space. A key that has none is omitted."""
        clipped = {key: self.space[key].clip(params[key]) for key in params if key in self.space}
        return {key: value for key, value in clipped.items() if self.space[key].contains(value)}
