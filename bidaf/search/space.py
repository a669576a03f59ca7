"""Turning sampled values into a trial's settings. A setting that has no effect is never sampled."""

import graphlib
import itertools
import json
import math
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from bidaf.errors import UserError
from bidaf.runs.search_config import Distribution, FixedConfig, SearchConfig
from bidaf.search.keys import PREPROCESSING_KEYS, is_inherited_key, list_trial_keys
from bidaf.settings import FlatConfig, unflatten_dict
from bidaf.train.settings import TrialSettings

SuggestFunction = Callable[[str, Distribution], Any]  # Returns a value for a key of the space.
_MAX_DATA_VARIANTS = 10_000
# These keys determine which prepared data a trial requires.
_DATA_KEYS = (
    *PREPROCESSING_KEYS,
    "model.words.vectors",
    "model.subwords.encoder",
    "model.chars.encoder",
)


def to_canonical_json(value: Any) -> str:
    """Return JSON that is equal for equal values."""
    return json.dumps(value, sort_keys=True)


def make_random_suggester(rng: random.Random) -> SuggestFunction:
    """Return a function that samples each value uniformly, or log-uniformly."""

    def suggest(key: str, distribution: Distribution) -> Any:
        if distribution.kind == "choice":
            return rng.choice(distribution.values)
        minimum, maximum = distribution.values
        margin = 0.5 if distribution.kind == "int" else 0
        low, high = minimum - margin, maximum + margin
        if distribution.log:
            value = math.exp(rng.uniform(math.log(low), math.log(high)))
        else:
            value = rng.uniform(low, high)
        value = min(max(value, minimum), maximum)
        return round(value) if distribution.kind == "int" else value

    return suggest


class TrialConfig(NamedTuple):
    """The values that a search chose for a trial, and all the settings that result."""

    params: FlatConfig
    settings: TrialSettings


class SearchSpace:
    """The configs that a search can run."""

    def __init__(self, search: SearchConfig) -> None:
        self._search = search
        conditions = {key: distribution.when for key, distribution in search.space.items()}
        condition_keys = {key for when in conditions.values() for key in when} | {"train.init_from"}
        condition_keys |= {key for key in search.space if key.endswith(".enabled")}
        # A key that others depend on is sampled first, and even if it has no effect itself.
        ordered = graphlib.TopologicalSorter(conditions).static_order()
        self._condition_keys = [k for k in ordered if k in condition_keys and k in search.space]
        other_keys = [k for k in list_trial_keys() if k in search.space and k not in condition_keys]
        self._sampling_order = self._condition_keys + other_keys

    def resolve_settings(self, values: FlatConfig) -> TrialSettings:
        """Return the base settings with `values`, and with those that a pretrained model fixes."""
        values = self._search.fixed | values
        if pretrained := self._search.parents.get(values.get("train.init_from") or ""):
            values = {key: value for key, value in values.items() if not is_inherited_key(key)}
            values |= {key: value for key, value in pretrained.items() if is_inherited_key(key)}
        return TrialSettings.model_validate(unflatten_dict(values))

    def resolve_grid_point(self, point: FixedConfig) -> TrialConfig:
        """Return the config of one point of a grid."""
        return TrialConfig(point.params, self.resolve_settings(point.values))

    def sample_config(
        self, suggest: SuggestFunction, start_values: FlatConfig | None = None
    ) -> TrialConfig:
        """Return a config, calling `suggest` for each active key that `start_values` lacks."""
        start_values = start_values or {}
        params = {k: v for k, v in start_values.items() if k not in self._search.space}
        for key in self._sampling_order:
            distribution = self._search.space[key]
            settings = self.resolve_settings(params | {key: distribution.values[0]})
            active = settings.flatten_active()
            if not (key in start_values or distribution.is_enabled(active)):
                continue
            if settings.train.init_from and is_inherited_key(key):
                continue
            if key in active or key in self._condition_keys:
                is_start_value = key in start_values
                params[key] = start_values[key] if is_start_value else suggest(key, distribution)
        return TrialConfig(params, self.resolve_settings(params))

    def iter_all_configs(self, rng: random.Random) -> Iterator[TrialConfig]:
        """Yield every config, depth first. One random value represents each range of floats."""
        indices: list[int] = []  # Of the current option, for each active key.
        option_counts: list[int] = []

        def suggest(key: str, distribution: Distribution) -> Any:
            options: Any = distribution.values
            if distribution.kind == "int":
                options = range(int(options[0]), int(options[1]) + 1)
            elif distribution.kind == "float":
                options = [make_random_suggester(rng)(key, distribution)]
            option_counts.append(len(options))
            if len(indices) < len(option_counts):
                indices.append(0)
            return options[indices[len(option_counts) - 1]]

        while True:
            option_counts.clear()
            yield self.sample_config(suggest)
            while indices and indices[-1] + 1 == option_counts[len(indices) - 1]:
                indices.pop()
            if not indices:
                return
            indices[-1] += 1

    def list_data_variants(self) -> list[TrialSettings]:
        """Return settings that together require all the prepared data that any trial can."""
        data_values = (
            {k: v for k, v in point.values.items() if k in _DATA_KEYS or ".extra." in k}
            for point in self._search.points
        )
        point_values = list({to_canonical_json(values): values for values in data_values}.values())
        if not self._search.space:
            return list(map(self.resolve_settings, point_values))
        options: dict[str, list[FlatConfig]] = {
            key: [{key: value} for value in distribution.values] + [{}] * bool(distribution.when)
            for key, distribution in self._search.space.items()
            if key in _DATA_KEYS or key.endswith(".enabled")
        }
        if math.prod(map(len, options.values())) > _MAX_DATA_VARIANTS:
            raise UserError(
                f"The choices of {', '.join(options)} exceed {_MAX_DATA_VARIANTS:,} combinations."
            )
        outside_values = [values for values in point_values if values.keys() - options.keys()]
        return [
            self.resolve_settings({k: v for part in (*parts, values) for k, v in part.items()})
            for values in [{}, *outside_values]
            for parts in itertools.product(*options.values())
        ]

    def list_valid_data_variants(self) -> list[TrialSettings]:
        """Return those of `list_data_variants` that describe a model."""
        return [s for s in self.list_data_variants() if not s.find_validation_error()]
