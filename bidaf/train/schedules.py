"""Learning-rate schedules."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

from pydantic import BeforeValidator, Field

from bidaf.settings import Settings, validate_choice

_MAX_WARMUP_FRACTION = 0.2


class TrainingProgress(NamedTuple):
    """The position in a trial at which a schedule is evaluated."""

    share: float  # The completed fraction of the trial's steps.
    epochs: float


class Schedule(NamedTuple):
    """An entry of `SCHEDULES`: a function that returns the multiplier of the learning rate."""

    compute_factor: Callable[["ScheduleSettings", TrainingProgress], float]
    used_fields: tuple[str, ...] = ()  # The fields of `ScheduleSettings` that the function reads.


def _compute_exponential_factor(settings: "ScheduleSettings", progress: TrainingProgress) -> float:
    return settings.gamma ** (math.floor(progress.epochs) if settings.stepwise else progress.epochs)


def _compute_linear_factor(settings: "ScheduleSettings", progress: TrainingProgress) -> float:
    return min(1.0, (1 - progress.share) / settings.decay_share)


def _compute_cyclic_factor(settings: "ScheduleSettings", progress: TrainingProgress) -> float:
    # The epsilon keeps a rounding error from delaying a restart by one step.
    return _compute_cosine_decay((progress.share * settings.cycles + 1e-9) % 1)


def _compute_cosine_decay(fraction: float) -> float:
    return (1 + math.cos(math.pi * fraction)) / 2


SCHEDULES = {
    "constant": Schedule(lambda settings, progress: 1.0),
    "exponential": Schedule(_compute_exponential_factor, ("gamma", "stepwise")),
    "linear": Schedule(_compute_linear_factor, ("decay_share",)),
    "cosine": Schedule(lambda settings, progress: _compute_cosine_decay(progress.share)),
    "cyclic": Schedule(_compute_cyclic_factor, ("cycles",)),
}


class ScheduleSettings(Settings):
    """The keys under `train.schedule`."""

    kind: Annotated[str, BeforeValidator(lambda name: validate_choice(name, SCHEDULES))] = Field(
        "constant",
        description="`constant`, `exponential`, `linear` (constant, then linear decay to 0), "
        "`cosine`, or `cyclic` (cosine with restarts, and a snapshot at the end of each cycle).",
    )
    warmup: int = Field(
        0, ge=0, description="Linear warm-up steps, capped at 20% of the trial's steps."
    )
    gamma: float = Field(0.5, gt=0, le=1, description="Decay factor per epoch of `exponential`.")
    stepwise: bool = Field(False, description="Apply `gamma` only at the end of each epoch.")
    decay_share: float = Field(
        0.6, gt=0, le=1, description="Final fraction of the trial over which `linear` decays."
    )
    cycles: int = Field(3, ge=1, le=100, description="Number of cycles of `cyclic`.")

    def get_inactive_fields(self) -> set[str]:
        """Return the fields that the schedule `kind` does not read."""
        return self.get_fields_except("kind", "warmup", *SCHEDULES[self.kind].used_fields)

    def compute_lr_factor(self, step: int, total_steps: int, steps_per_epoch: int) -> float:
        """Return the multiplier of the learning rate at the zero-based `step`, with warm-up."""
        warmup_steps = min(self.warmup, _MAX_WARMUP_FRACTION * total_steps)
        warmup_factor = min(1.0, (step + 1) / warmup_steps) if warmup_steps else 1.0
        progress = TrainingProgress(step / total_steps, step / steps_per_epoch)
        return warmup_factor * SCHEDULES[self.kind].compute_factor(self, progress)

    def get_snapshot_steps(self, total_steps: int) -> set[int]:
        """Return the step count at the end of each cycle. Only `cyclic` has snapshots."""
        if self.kind != "cyclic":
            return set()
        return {-(-total_steps * cycle // self.cycles) for cycle in range(1, self.cycles + 1)}
