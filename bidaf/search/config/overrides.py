"""Applying `KEY=VALUE` overrides to a search file's entries."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from bidaf.errors import UserError
from bidaf.search.config.reader import ConfigEntry, Document, flatten_entries, parse_yaml
from bidaf.search.keys import is_inherited_key, is_path_key, is_trial_key
from bidaf.search.space import to_canonical_json

Overrides = Mapping[str, Any] | Iterable[str]


def replace_entries(document: Document, key: str, entries: Iterable[ConfigEntry] = ()) -> None:
    """Replace every entry at, under or above `key` with `entries`."""
    for old_key in list(document):
        if f"{old_key}.".startswith(f"{key}.") or key.startswith(f"{old_key}."):
            del document[old_key]
    document.update({entry.key: entry for entry in entries})


def _parse_overrides(overrides: Overrides) -> Iterator[tuple[str, list[ConfigEntry]]]:
    if isinstance(overrides, Mapping):
        for key, value in overrides.items():
            yield key, list(flatten_entries(key, value, "overrides", Path.cwd()))
        return
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise UserError(f"{override}: expected KEY=VALUE, such as budget.trials=20.")
        if not text:
            raise UserError(f"{override}: the value is missing. For none, write null.")
        key = key.strip()
        is_literal = is_path_key(key) and text != "null" and not text.startswith("{")
        value = text if is_literal else parse_yaml(text, override, key)
        yield key, list(flatten_entries(key, value, "the command line", Path.cwd()))


def parse_override_entries(overrides: Overrides) -> Document:
    """Return the leaves of `overrides`, by key."""
    return {entry.key: entry for _, entries in _parse_overrides(overrides) for entry in entries}


def apply_overrides(document: Document, overrides: Overrides) -> set[str]:
    """Change `document`, and return the overridden trial keys, which are no longer varied."""
    trial_entries: Document = {}
    for key, entries in _parse_overrides(overrides):
        replace_entries(document, key, entries)
        for entry in entries:
            if is_trial_key(entry.key):
                trial_entries[entry.key] = entry
                replace_entries(document, f"space.{entry.key}")
                replace_entries(document, f"grid.{entry.key}")
    if "train.seed" in trial_entries:
        document.pop("seeds", None)
    if (init_from := trial_entries.get("train.init_from")) and init_from.value:
        for key in filter(is_inherited_key, trial_entries):
            trial_entries[key].raise_error("the model of train.init_from decides this.")
    return set(trial_entries)


def format_overrides(overrides: Overrides) -> list[str]:
    """Return `overrides` as command-line arguments."""
    if not isinstance(overrides, Mapping):
        return list(overrides)
    json_types = dict | list | int | float | None
    return [
        f"{key}={to_canonical_json(value) if isinstance(value, json_types) else value}"
        for key, value in overrides.items()
    ]
