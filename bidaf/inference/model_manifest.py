"""The schema of `model.json`, which describes an exported ensemble or a run's best trial."""

from typing import Any

from pydantic import BaseModel, Field, ValidationError

from bidaf.errors import UserError
from bidaf.inference.decoding import AveragingMethod
from bidaf.model.settings import ModelSettings
from bidaf.settings import load_plugins, unflatten_dict
from bidaf.storage.directory import Directory, check_format_version
from bidaf.storage.locations import join_location

MODEL_MANIFEST_FILE = "model.json"
MODEL_FORMAT_VERSION = 1


class EnsembleMember(BaseModel):
    """One checkpoint of a model, with the settings and assets that build its network."""

    name: str
    weight: float = Field(1.0, gt=0)
    settings: dict[str, Any]  # The trial's settings, by dotted key.
    assets: dict[str, str]  # Asset keys by role.
    weights_file: str
    f1: float  # Dev F1 at the untuned threshold.
    selection_score: float | None = None  # The checkpoint's signed metric. None in release 0.7.0.
    file_settings: list[str] = []  # Plugin settings that name a file in the model's directory.

    def resolve_settings(self, directory: Directory) -> dict[str, Any]:
        """Return `settings`, with each file name of `file_settings` as a path in `directory`."""
        paths = {
            key: join_location(directory.absolute, self.settings[key]) for key in self.file_settings
        }
        return self.settings | paths

    def parse_model_settings(self, directory: Directory) -> ModelSettings:
        """Load the plugins, and return the validated model settings."""
        load_plugins()
        try:
            return ModelSettings.model_validate(
                unflatten_dict(self.resolve_settings(directory))["model"]
            )
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise UserError(f"Cannot build the model {self.name}: {cause}") from error


class ModelManifest(BaseModel):
    """The content of `model.json`. A single model is an ensemble of one member."""

    format: int = MODEL_FORMAT_VERSION
    members: list[EnsembleMember] = Field(min_length=1)
    combine: AveragingMethod = "log_probability"
    threshold: float = 0.0
    language: str
    synthetic: bool
    scores: dict[str, Any] = {}
    question_hashes: str | None = None  # The key of the asset that identifies the training set.
    card_hash: str | None = None  # The content hash of the model card at export.

    @classmethod
    def load(cls, directory: Directory) -> "ModelManifest":
        """Return the manifest stored in `directory`."""
        if not directory.exists(MODEL_MANIFEST_FILE):
            raise UserError(
                f"{directory} is neither an exported model nor a run with an evaluated trial: "
                f"it has no {MODEL_MANIFEST_FILE}."
            )
        document = directory.read_json(MODEL_MANIFEST_FILE)
        check_format_version(document, MODEL_FORMAT_VERSION, f"The model {directory}")
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            raise UserError(f"{MODEL_MANIFEST_FILE} in {directory} is corrupt: {error}") from error

    def save(self, directory: Directory) -> None:
        """Write the manifest to `directory`."""
        directory.write_json(MODEL_MANIFEST_FILE, self.model_dump())
