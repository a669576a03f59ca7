"""Validating single keys and values, with errors that name their location."""

import os
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from bidaf.data.source_specs import TRAINED_VECTOR_SOURCES, SourceKind, parse_source
from bidaf.errors import UserError, suggest_closest_name
from bidaf.model.settings import EMBEDDING_REGISTRY
from bidaf.search.config.reader import ConfigEntry, Document
from bidaf.search.keys import is_path_key, is_trial_key, list_trial_keys
from bidaf.settings import PLUGINS_ENV_VAR, FlatConfig, Settings, unflatten_dict
from bidaf.train.settings import TrialSettings


def check_key(entry: ConfigEntry, valid_keys: list[str]) -> None:
    """Raise UserError, with the likeliest correction, unless the entry's key is valid."""
    if entry.key in valid_keys:
        return
    if entry.key.startswith("model.extra.") and entry.key.split(".")[2] not in EMBEDDING_REGISTRY:
        entry.raise_error(f"no such embedding is registered. Name its module in {PLUGINS_ENV_VAR}.")
    if child_keys := [key for key in valid_keys if key.startswith(f"{entry.key}.")]:
        entry.raise_error(f"this is a group. Its keys: {', '.join(child_keys)}.")
    parent_key, _, name = entry.key.rpartition(".")
    if parent_key in valid_keys and name in ("choice", "int", "float"):
        entry.raise_error(f"{parent_key} takes one value here. A range belongs under `space`.")
    if suffix_matches := [key for key in valid_keys if key.endswith(f".{entry.key}")]:
        entry.raise_error(f"no such key. Did you mean {min(suffix_matches, key=len)}?")
    entry.raise_error(f"no such key. {suggest_closest_name(entry.key, valid_keys)}")


def resolve_entry_path(entry: ConfigEntry) -> ConfigEntry:
    """Return `entry` with its path made absolute, so that it means the same in every process."""
    if not (is_path_key(entry.key) and isinstance(entry.value, str)):
        return entry
    source = entry.value
    kind, name = parse_source(source)
    if kind is SourceKind.TRAINED and source not in TRAINED_VECTOR_SOURCES:
        suggestion = suggest_closest_name(source, TRAINED_VECTOR_SOURCES)
        entry.raise_error(f"{source} is not a method of training vectors. {suggestion}")
    path = os.path.normpath(entry.directory / os.path.expanduser(name))
    is_pipeline_path = kind is SourceKind.SPACY and (os.path.isdir(path) or "/" in name)
    if kind is SourceKind.FILE or is_pipeline_path:
        return replace(entry, value=source.removesuffix(name) + path)
    return entry


def validate_entries[Group: Settings](settings_class: type[Group], entries: Document) -> Group:
    """Return the settings that `entries` describe. An error names the entry that caused it."""
    for key, entry in entries.items():
        if (parent_key := key.rpartition(".")[0]) in entries:
            entry.raise_error(f"{parent_key} is also set, at {entries[parent_key].location}.")
    try:
        return settings_class.model_validate(
            unflatten_dict({key: entry.value for key, entry in entries.items()})
        )
    except ValidationError as error:
        # Of a union's errors, the one with the longest path is the branch that the user meant.
        details = max(error.errors(), key=lambda details: len(details["loc"]))
        path = [str(part) for part in details["loc"]]
        message = details["msg"].removeprefix("Value error, ")
        message = message[0].lower() + message[1:] + ("" if message[-1] in ".?" else ".")
        for key, entry in entries.items():
            if set(key.split(".")) <= set(path):
                entry.raise_error(f"{entry.value!r}: {message}")
        for key, entry in entries.items():
            if key.startswith(".".join(path)):
                entry.raise_error(message)
        raise UserError(f"{'.'.join(path)}: {message}") from error


def validate_trial_value(entry: ConfigEntry) -> Any:
    """Return the validated, canonical value of one model or training key."""
    check_key(entry, list_trial_keys())
    settings = validate_entries(TrialSettings, {entry.key: resolve_entry_path(entry)})
    return settings.flatten_all().get(entry.key, False)  # A disabled embedding has no keys.


def validate_trial_values(document: Document) -> FlatConfig:
    """Return the values of the model and training keys of `document`."""
    return {
        key: validate_trial_value(entry) for key, entry in document.items() if is_trial_key(key)
    }
