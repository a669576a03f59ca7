"""The sections of a search file that vary settings: `space`, `grid`, `variants` and `seeds`."""

import graphlib
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bidaf.errors import UserError, suggest_closest_name
from bidaf.runs.search_config import MAX_TRIALS, Distribution, FixedConfig
from bidaf.search.config.presets import load_preset_values
from bidaf.search.config.reader import ConfigEntry, Document, ensure_list, get_section
from bidaf.search.config.validation import check_key, validate_trial_value
from bidaf.search.keys import PREPROCESSING_KEYS, list_trial_keys
from bidaf.settings import FlatConfig

_DISTRIBUTION_KINDS = "choice", "int", "float"
_EXPECTED_DISTRIBUTION = (
    "expected one of {choice: [A, B]}, {int: [LOW, HIGH]} or {float: [LOW, HIGH]}."
)
MAX_SEED_COUNT = 1000


def _parse_distinct_values(
    entry: ConfigEntry, validate: Callable[[ConfigEntry], Any] = validate_trial_value
) -> list[Any]:
    if not isinstance(entry.value, list) or not entry.value:
        entry.raise_error("expected a list of values, such as [A, B].")
    values = [validate(replace(entry, value=value)) for value in entry.value]
    for index, value in enumerate(values):
        if value in values[:index]:
            entry.raise_error(f"{value!r} is listed twice.")
    return values


def _parse_bounds(entry: ConfigEntry, kind: str, is_log: bool) -> list[Any]:
    if entry.key in PREPROCESSING_KEYS:
        entry.raise_error(
            f"it affects preprocessing, so its distribution must be `choice`; got `{kind}`."
        )
    bounds = entry.value
    if not isinstance(bounds, list) or len(bounds) != 2 or {type(b) for b in bounds} - {int, float}:
        entry.raise_error(f"expected {{{kind}: [LOW, HIGH]}}, with two numbers.")
    if bounds[0] >= bounds[1]:
        entry.raise_error(f"the bounds {bounds} are reversed or equal. Give the lower one first.")
    if is_log and bounds[0] <= 0:
        entry.raise_error(f"a `log` range cannot start at {bounds[0]}. Start above 0.")
    low, high = (validate_trial_value(replace(entry, value=bound)) for bound in bounds)
    if kind == "float" and isinstance(low, int):
        entry.raise_error("it takes integers. Use `int`.")
    if kind == "int" and (low % 1 or high % 1):
        entry.raise_error(f"the bounds {bounds} are not integers. Use `float`.")
    return [low, high]


def _parse_distribution(key: str, fields: Document, conditions: list[ConfigEntry]) -> Distribution:
    kinds = [kind for kind in _DISTRIBUTION_KINDS if kind in fields]
    if len(kinds) != 1:
        replace([*fields.values(), *conditions][0], key=key).raise_error(_EXPECTED_DISTRIBUTION)
    kind, entry = kinds[0], replace(fields[kinds[0]], key=key)
    is_log = fields["log"].value if "log" in fields else False
    if not isinstance(is_log, bool):
        fields["log"].raise_error("expected true or false.")
    when = {
        c.key: _parse_distinct_values(replace(c, value=ensure_list(c.value))) for c in conditions
    }
    if kind == "choice" and is_log:
        entry.raise_error("`log` requires `int` or `float`; got `choice`.")
    values = (
        _parse_distinct_values(entry) if kind == "choice" else _parse_bounds(entry, kind, is_log)
    )
    return Distribution(kind=kind, values=values, log=is_log, when=when)


def parse_search_space(document: Document) -> dict[str, Distribution]:
    """Return the distribution of each key under `space`."""
    fields: dict[str, Document] = defaultdict(dict)
    conditions: dict[str, list[ConfigEntry]] = defaultdict(list)
    valid_keys = list_trial_keys()
    for full_key, entry in get_section(document, "space").items():
        key, _, condition_key = full_key.partition(".when.")
        if full_key in valid_keys:
            entry.raise_error(_EXPECTED_DISTRIBUTION)
        if not condition_key:
            key, _, field = full_key.rpartition(".")
        check_key(replace(entry, key=key or full_key), valid_keys)
        if condition_key:
            conditions[key].append(replace(entry, key=condition_key))
        elif field in (*_DISTRIBUTION_KINDS, "log"):
            fields[key][field] = entry
        else:
            suggestion = suggest_closest_name(field, (*_DISTRIBUTION_KINDS, "log", "when"))
            entry.raise_error(f"not a field of a distribution. {suggestion}")
    space = {k: _parse_distribution(k, fields[k], conditions[k]) for k in {**fields, **conditions}}
    try:
        graphlib.TopologicalSorter({key: space[key].when for key in space}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        conditions[cycle[0]][0].raise_error(f"the `when` conditions form a cycle: {cycle}.")
    return space


def _parse_variant_axis(entries: Document) -> list[FixedConfig]:
    variants: dict[str, FlatConfig] = {}
    for full_key, entry in entries.items():
        if entry.value in ({}, None) and not re.search(r"\.(model|train)\.", full_key):
            variants.setdefault(full_key, {})
            continue
        match = re.fullmatch(r"(.+?)\.((?:model|train)\..+)", full_key)
        name, key = match.groups() if match else full_key.partition(".")[::2]
        value = validate_trial_value(replace(entry, key=key or full_key))
        variants.setdefault(name, {})[key] = value
    return [FixedConfig(params={"variant": name}, values=v) for name, v in variants.items()]


def _parse_axis(entry: ConfigEntry) -> list[FixedConfig]:
    values = _parse_distinct_values(entry)
    return [FixedConfig(params={entry.key: value}, values={entry.key: value}) for value in values]


def _parse_seed_axis(entry: ConfigEntry) -> list[FixedConfig]:
    if type(entry.value) is int:
        if not 1 <= entry.value <= MAX_SEED_COUNT:
            entry.raise_error(f"expected a count from 1 to {MAX_SEED_COUNT:,}, or a list of seeds.")
        entry = replace(entry, value=list(range(entry.value)))
    return _parse_axis(replace(entry, key="train.seed"))


def _parse_preset_axis(entry: ConfigEntry, file_values: FlatConfig) -> list[FixedConfig]:
    axis = []
    for name in _parse_distinct_values(entry, lambda item: str(item.value)):
        values = load_preset_values(replace(entry, value=name)) | file_values
        del values["train.seed"]
        axis.append(FixedConfig(params={"preset": name}, values=values))
    return axis


def parse_grid(document: Document, file_values: FlatConfig) -> list[FixedConfig]:
    """Return every grid point, seed by seed, so that a full table is available early.

    `file_values`, the trial keys at the top of the file, take precedence over a preset's.
    """
    grid = get_section(document, "grid")
    axes = [_parse_seed_axis(document["seeds"])] if "seeds" in document else []
    if axes and "train.seed" in grid:
        grid["train.seed"].raise_error("`seeds` is set too.")
    if entry := grid.pop("preset", None):
        axes.append(_parse_preset_axis(entry, file_values))
    if variants := _parse_variant_axis(get_section(document, "variants")):
        axes.append(variants)
    for key, entry in grid.items():
        entry = replace(entry, key=key.removesuffix(".choice"))
        check_key(entry, [*list_trial_keys(), "preset"])
        axes.append(_parse_axis(entry))
    if math.prod(map(len, axes)) > MAX_TRIALS:
        raise UserError(f"The grid has over {MAX_TRIALS:,} points. Search it as a `space`.")
    return [
        FixedConfig(
            params={key: value for part in parts for key, value in part.params.items()},
            values={key: value for part in parts for key, value in part.values.items()},
        )
        for parts in itertools.product(*axes)
    ]
