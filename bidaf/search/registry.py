"""The names under which a search file selects samplers, schedulers and callbacks."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from bidaf.errors import UserError, suggest_closest_name
from bidaf.search.mlflow_settings import MlflowSettings
from bidaf.settings import PLUGINS_ENV_VAR, Settings

OPTUNA_PREFIX = "optuna:"


class Registry:
    """The classes of one kind of component, each with the class of its settings."""

    def __init__(self, kind: str, built_in: Mapping[str, str]) -> None:
        """`built_in` has `module:Class` strings, so that validating a file imports no Optuna."""
        self.kind = kind
        self.entries: dict[str, tuple[Any, type[Settings]]] = {
            name: (path, Settings) for name, path in built_in.items()
        }

    def register[Class: type](
        self, name: str, settings: type[Settings] = Settings
    ) -> Callable[[Class], Class]:
        """Return a class decorator that makes the class available in search files as `name`."""

        def add_class(component_class: Class) -> Class:
            self.entries[name.lower()] = component_class, settings
            return component_class

        return add_class

    def get_settings_class(self, name: str) -> type[Settings]:
        """Return the settings class of `name`. Raises UserError if it is not registered."""
        if name not in self.entries:
            suggestion = suggest_closest_name(name, self.entries)
            raise UserError(
                f"no {self.kind} {name!r} is registered. {suggestion} "
                f"For a plugin, name its module in {PLUGINS_ENV_VAR}."
            )
        return self.entries[name][1]

    def create(self, name: str, options: Mapping[str, Any], *arguments: Any) -> Any:
        """Return an instance of `name`, given its settings from `options` and then `arguments`."""
        settings = self.get_settings_class(name).model_validate(options)
        component_class = self.entries[name][0]
        if isinstance(component_class, str):
            component_class = pkgutil.resolve_name(component_class)
        return component_class(settings, *arguments)


SAMPLERS = Registry(
    "sampler",
    {
        "tpe": "bidaf.search.samplers.tpe:ScreenedTPESampler",
        "random": "bidaf.search.samplers.random:RandomSampler",
    },
)
SCHEDULERS = Registry(
    "scheduler",
    {
        "asha": "bidaf.search.schedulers.asha:AshaScheduler",
        "fifo": "bidaf.search.schedulers.fifo:FifoScheduler",
    },
)
CALLBACKS = Registry(
    "callback",
    {
        "tensorboard": "bidaf.search.callbacks.tensorboard:TensorBoardCallback",
        "parquet": "bidaf.search.callbacks.parquet:ParquetCallback",
        "optuna_journal": "bidaf.search.callbacks.optuna_journal:OptunaJournalCallback",
        "progress": "bidaf.search.callbacks.progress:ProgressCallback",
    },
)
DEFAULT_CALLBACKS = tuple(CALLBACKS.entries)
CALLBACKS.entries["mlflow"] = "bidaf.search.callbacks.mlflow:MlflowCallback", MlflowSettings
