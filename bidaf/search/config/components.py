"""The keys that select and configure the sampler, the scheduler and the callbacks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bidaf.errors import UserError
from bidaf.runs.search_config import SearchConfig
from bidaf.search.config.reader import ConfigEntry, Document, get_section
from bidaf.search.config.validation import validate_entries
from bidaf.search.registry import CALLBACKS, OPTUNA_PREFIX, SAMPLERS, SCHEDULERS, Registry
from bidaf.settings import FlatConfig, Settings, unflatten_dict

COMPONENT_SECTIONS = "sampler_options", "scheduler_options", "callbacks"


def _get_settings_class(registry: Registry, name_entry: ConfigEntry) -> type[Settings]:
    try:
        return registry.get_settings_class(name_entry.value)
    except UserError as error:
        name_entry.raise_error(str(error))


def _parse_options(registry: Registry, name_entry: ConfigEntry, options: Document) -> FlatConfig:
    """Return the validated settings of the component that `name_entry` names."""
    settings_class = _get_settings_class(registry, name_entry)
    return validate_entries(settings_class, options).model_dump(mode="json")


def _parse_sampler_options(entry: ConfigEntry, options: Document) -> FlatConfig:
    if not entry.value.startswith(OPTUNA_PREFIX):
        return _parse_options(SAMPLERS, entry, options)
    from bidaf.search.optuna_conversion import create_optuna_sampler

    arguments = unflatten_dict({key: option.value for key, option in options.items()})
    try:
        create_optuna_sampler(entry.value.removeprefix(OPTUNA_PREFIX), arguments, seed=0)
    except UserError as error:
        entry.raise_error(str(error))
    return arguments


def _parse_callbacks(document: Document) -> dict[str, FlatConfig | None]:
    """Return each named callback's settings. `false` or null turns one off, and gives None."""
    section, callbacks = get_section(document, "callbacks"), dict[str, FlatConfig | None]()
    for key, entry in section.items():
        name = key.partition(".")[0]
        is_switch = key == name and (entry.value is None or isinstance(entry.value, bool))
        name_entry = replace(entry, key=f"callbacks.{name}", value=name.lower())
        if is_switch and not entry.value:
            _get_settings_class(CALLBACKS, name_entry)
            callbacks[name.lower()] = None
        else:
            options = {} if is_switch else get_section(section, name)
            callbacks[name.lower()] = _parse_options(CALLBACKS, name_entry, options)
    return callbacks


def parse_components(document: Document, search: SearchConfig) -> dict[str, Any]:
    """Return the values of `COMPONENT_SECTIONS`, after checking that each name is registered."""

    def get_entry(key: str, name: str) -> ConfigEntry:
        return replace(document.get(key, ConfigEntry(key, name, search.name, Path())), value=name)

    sampler_options, scheduler_options = (get_section(document, s) for s in COMPONENT_SECTIONS[:2])
    scheduler = get_entry("scheduler", search.scheduler_name)
    return {
        "sampler_options": _parse_sampler_options(
            get_entry("sampler", search.sampler), sampler_options
        ),
        "scheduler_options": _parse_options(SCHEDULERS, scheduler, scheduler_options),
        "callbacks": _parse_callbacks(document),
    }
