"""The keys under `callbacks.mlflow`. Validating them does not import MLflow."""

from importlib.util import find_spec
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from bidaf.errors import UserError
from bidaf.settings import Settings


class MlflowSettings(Settings):
    """Where the MLflow callback logs."""

    tracking_uri: str | None = Field(None, description="Null: MLflow's own default.")
    experiment: str | None = Field(None, description="Null: the name of the run directory.")

    @model_validator(mode="after")
    def _check_usable(self) -> "MlflowSettings":
        # Not a ValueError, whose report would repeat the value.
        if urlsplit(self.tracking_uri or "").password:
            raise UserError(
                "callbacks.mlflow.tracking_uri has a password, which run.json would store. "
                "Give that URI in MLFLOW_TRACKING_URI."
            )
        if not find_spec("mlflow"):
            raise UserError(
                "callbacks.mlflow needs MLflow. In the checkout: pip install '.[mlflow]'"
            )
        return self
