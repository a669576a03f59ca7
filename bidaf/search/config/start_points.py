"""What a search starts from: the configs of `start_from`, and the runs of `warm_start`."""

import os
from collections.abc import Collection
from dataclasses import replace

from bidaf.runs.search_config import FixedConfig, SearchConfig
from bidaf.search.config.presets import load_preset_values
from bidaf.search.config.reader import ConfigEntry, Document, ensure_list, flatten_entries
from bidaf.search.config.validation import validate_trial_value
from bidaf.search.space import SearchSpace
from bidaf.storage.locations import is_uri


def parse_start_points(
    entry: ConfigEntry,
    search: SearchConfig,
    file_keys: Collection[str],
    overridden_keys: Collection[str],
) -> list[FixedConfig]:
    """Return a point for each preset or mapping of `entry`.

    `file_keys` take precedence over a preset, and `overridden_keys` over a mapping. A preset's
    value outside its range in `space` is left to the sampler.
    """
    space, base, points = search.space, SearchSpace(search).resolve_settings({}).flatten_all(), []
    for item in ensure_list(entry.value or []):
        if isinstance(item, dict):
            leaves = flatten_entries("", item, entry.location, entry.directory)
            entries = {leaf.key: leaf for leaf in leaves if leaf.key not in overridden_keys}
            values = {key: validate_trial_value(leaf) for key, leaf in entries.items()}
            for key in values.keys() & space.keys():
                if not space[key].contains(values[key]):
                    entries[key].raise_error(f"{values[key]!r} lies outside its range in `space`.")
        else:
            preset = load_preset_values(replace(entry, value=item))
            values = {k: v for k, v in preset.items() if k in space or k not in file_keys}
        values = {
            key: value
            for key, value in values.items()
            if (space[key].contains(value) if key in space else value != base.get(key, ...))
        }
        points.append(FixedConfig(params=values, values=values))
    return points


def parse_warm_start(document: Document) -> list[str]:
    """Return the absolute path or the URI of each run that `warm_start` names."""
    if not (entry := document.get("warm_start")):
        return []
    names = ensure_list(entry.value or [])
    if not all(isinstance(name, str) for name in names):
        entry.raise_error("expected a list of run directories.")
    return [
        name if is_uri(name) else os.path.normpath(entry.directory / os.path.expanduser(name))
        for name in names
    ]
