"""The training settings, and the complete settings of a trial."""

from typing import Literal

from pydantic import Field

from bidaf.model.settings import ModelSettings
from bidaf.settings import Settings
from bidaf.train.schedules import ScheduleSettings

DEFAULT_LEARNING_RATES = {"adadelta": 0.5, "adamw": 2e-3, "muon": 2e-3}


class TrainSettings(Settings):
    """The keys under `train`."""

    optimizer: Literal["adadelta", "adamw", "muon"] = Field(
        "adadelta",
        description="`muon` uses Muon for the weight matrices and AdamW for the other parameters.",
    )
    lr: float | None = Field(
        None, gt=0, description="Learning rate. Null: 0.5 for Adadelta, 0.002 for the others."
    )
    lr_scale: float = Field(
        1.0, gt=0, description="Multiplier of `lr`. Search this when the optimizer varies too."
    )
    weight_decay: float = Field(
        0.0, ge=0, description="Weight decay. Not applied to a trainable word table."
    )
    schedule: ScheduleSettings = ScheduleSettings()
    batch_size: int = Field(64, ge=1, le=8192, description="Examples per step.")
    clip: float = Field(5.0, gt=0, description="Maximum gradient norm.")
    averaging: float = Field(
        0.999,
        ge=0,
        lt=1,
        description="Decay of the moving average of the weights, which evaluation uses. "
        "0 disables averaging.",
    )
    fraction: float = Field(
        1.0,
        gt=0,
        le=1,
        description="Fraction of the training questions to use. An epoch is one pass over them.",
    )
    max_context: int | None = Field(
        None,
        ge=1,
        description="Training skips contexts with more tokens. Null: it splits them into windows.",
    )
    crop: int | None = Field(
        None,
        ge=8,
        description="Initial size in tokens of the crop around each answer. Null: no cropping.",
    )
    crop_until: int | None = Field(
        None, ge=8, description="Final crop size in tokens. Null: the size stays at `crop`."
    )
    crop_share: float = Field(
        0.5, gt=0, le=1, description="Initial fraction of the trial that trains on crops."
    )
    plausible_weight: float = Field(
        0.0,
        ge=0,
        description="Weight of an auxiliary loss on the start of SQuAD's `plausible_answers`.",
    )
    no_answer_weight: float = Field(
        1.0,
        gt=0,
        description="Loss weight of unanswerable examples. Increase it if the training set has "
        "too few.",
    )
    eval_every: float = Field(
        0.5,
        gt=0,
        description="Epochs between evaluations, at least 50 steps. An evaluation within half an "
        "interval of a rung, a snapshot or the last step is skipped.",
    )
    precision: Literal["auto", "float32", "bfloat16", "int16"] = Field(
        "auto",
        description="`auto`: bfloat16 if the hardware supports it, otherwise `int16` with AVX2. "
        "`int16` quantizes only the matmuls of LSTM and GRU on a CPU. Evaluation uses float32.",
    )
    init_from: str | None = Field(
        None,
        description="A pretrained model to fine-tune. It determines every model setting except "
        "the dropout rates.",
    )
    seed: int = Field(
        0, ge=0, lt=2**32, description="Seed of the initial weights, the batch order and dropout."
    )

    def get_inactive_fields(self) -> set[str]:
        """Return the crop fields if cropping is disabled."""
        return set() if self.crop else {"crop_until", "crop_share"}

    @property
    def learning_rate(self) -> float:
        """The peak learning rate: `lr` or the optimizer's default, times `lr_scale`."""
        return (self.lr or DEFAULT_LEARNING_RATES[self.optimizer]) * self.lr_scale


class TrialSettings(Settings):
    """The model and training settings of one trial."""

    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()

    def find_validation_error(self) -> str | None:
        """Return an error message if individually valid settings conflict, otherwise None."""
        model, subwords = self.model, self.model.subwords
        has_chars_or_subwords = (model.chars.encoder, subwords.encoder) != ("none", "none")
        if not (model.words.vectors or model.extra or has_chars_or_subwords):
            return (
                "the model has no embedding: model.words.vectors is empty, and "
                "model.chars.encoder and model.subwords.encoder are none"
            )
        requires_file = "file" not in subwords.get_inactive_fields()
        if requires_file and not subwords.file and not self.train.init_from:
            return f"model.subwords.method {subwords.method} requires model.subwords.file"
        return None
