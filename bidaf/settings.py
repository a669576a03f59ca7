"""The base of all settings classes, and their flat form with dotted keys."""

import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationInfo, field_validator

from bidaf.errors import UserError, suggest_closest_name

FlatConfig = dict[str, Any]
PLUGINS_ENV_VAR = "BIDAF_PLUGINS"
BACKEND_ENV_VAR = "BIDAF_RNN_BACKEND"


def validate_choice(value: object, names: Mapping[str, object] | tuple[str, ...]) -> str:
    """Return `value` in lower case. Raises ValueError unless that is one of `names`."""
    name = str(value).strip().lower()
    if name not in names:
        raise ValueError(f"not a valid choice. {suggest_closest_name(name, names)}")
    return name


class Settings(BaseModel):
    """A group of settings. Declare a field after those that decide whether it has any effect."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def get_inactive_fields(self) -> set[str]:
        """Return the fields that have no effect, given the others. They are not sampled."""
        return set()

    def get_fields_except(self, *names: str) -> set[str]:
        """Return the names of all other fields."""
        return set(type(self).model_fields) - set(names)

    def iter_leaf_fields(self, prefix: str = "") -> Iterator[tuple[str, "Settings", str, bool]]:
        """Yield each leaf's dotted key, its group, its field name, and whether it is active."""
        inactive = self.get_inactive_fields()
        for name, value in self:
            groups = {name: value}
            if isinstance(value, dict) and all(isinstance(v, Settings) for v in value.values()):
                groups = {f"{name}.{key}": group for key, group in value.items()}
            for path, group in groups.items():
                if isinstance(group, Settings):
                    for key, owner, field, is_active in group.iter_leaf_fields(f"{prefix}{path}."):
                        yield key, owner, field, is_active and name not in inactive
                else:
                    yield prefix + name, self, name, name not in inactive

    def flatten_all(self) -> FlatConfig:
        """Return all settings, by dotted key."""
        return {key: getattr(owner, field) for key, owner, field, _ in self.iter_leaf_fields()}

    def flatten_active(self) -> FlatConfig:
        """Return the settings that have an effect, by dotted key."""
        return {
            key: getattr(owner, field)
            for key, owner, field, is_active in self.iter_leaf_fields()
            if is_active
        }

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_value(cls, value: object, info: ValidationInfo) -> object:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if get_origin(annotation) is Literal:
            return validate_choice(value, get_args(annotation))
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError("true and false are not values of this setting")
        return value


def unflatten_dict(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested dicts for a mapping with dotted keys."""
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, name = key.split(".")
        level = nested
        for group in groups:
            level = level.setdefault(group, {})
        level[name] = value
    return nested


def load_plugins() -> None:
    """Import the modules that `BIDAF_PLUGINS` names. A run or a model can never name one."""
    for module in os.environ.get(PLUGINS_ENV_VAR, "").replace(",", " ").split():
        if os.getcwd() not in sys.path:  # `python -m` adds it, and a console script does not.
            sys.path.append(os.getcwd())
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UserError(f"{PLUGINS_ENV_VAR} names {module}: {error}") from error
