"""Configs as vectors, so that a model can compare them and a local search can vary them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bidaf.runs.search_config import Distribution
from bidaf.settings import FlatConfig

_CATEGORY_SCALE = 0.5  # Two categories are then as distant as 0.7 of a numeric range.


def _is_categorical(distribution: Distribution) -> bool:
    """Return True for a choice, unless all of its values are numbers, which have an order."""
    return distribution.kind == "choice" and not all(
        type(value) in (int, float) for value in distribution.values
    )


def _encode_value(distribution: Distribution, value: Any) -> float:
    if _is_categorical(distribution):
        return distribution.values.index(value) if value in distribution.values else math.nan
    if value is None:
        return math.nan
    options = sorted(distribution.values)
    scale: Any = np.log if distribution.log else np.asarray
    coordinates = np.linspace(0, 1, len(options))
    return float(np.interp(scale(max(value, options[0])), scale(options), coordinates))


def _decode_value(distribution: Distribution, coordinate: float) -> Any:
    if _is_categorical(distribution):
        return distribution.values[int(coordinate)]
    options = sorted(distribution.values)
    if distribution.kind == "choice":
        return options[round(coordinate * (len(options) - 1))]
    low, high = options
    value = (
        low * (high / low) ** coordinate if distribution.log else low + (high - low) * coordinate
    )
    return distribution.clip(value)


class SpaceEncoder:
    """Converts between params and points, which have one coordinate for each key of the space.

    A numeric coordinate lies in [0, 1]. A categorical one is the index of the choice. It is NaN
    for a setting that is inactive, and for a choice that the space no longer has.
    """

    def __init__(self, space: dict[str, Distribution]) -> None:
        self._space = space
        # 0 for a numeric key.
        self._category_counts = np.array(
            [len(values.values) * _is_categorical(values) for values in space.values()]
        )
        # Of each key that has discrete numeric values, the number of steps between them.
        self._step_counts = np.array(list(map(_count_steps, space.values())))
        # The index of each feature's key, and which category of that key it indicates.
        self.feature_keys = np.repeat(np.arange(len(space)), np.maximum(self._category_counts, 1))
        self._feature_categories = np.arange(len(self.feature_keys)) - np.searchsorted(
            self.feature_keys, self.feature_keys
        )

    def encode(self, configs: Sequence[FlatConfig]) -> np.ndarray:
        """Return the points of `configs`, [config, key]."""
        rows = [
            [_encode_value(values, config.get(key)) for key, values in self._space.items()]
            for config in configs
        ]
        return np.array(rows, float).reshape(len(configs), len(self._space))

    def decode(self, point: np.ndarray) -> FlatConfig:
        """Return a value for every key. `point` has no NaN."""
        pairs = zip(self._space.items(), point.tolist(), strict=True)
        return {key: _decode_value(values, coordinate) for (key, values), coordinate in pairs}

    def compute_features(self, points: np.ndarray) -> np.ndarray:
        """Return [point, feature]: numeric coordinates, and indicators of categories."""
        coordinates = points[:, self.feature_keys]
        return np.where(
            self._category_counts[self.feature_keys] > 0,
            _CATEGORY_SCALE * (coordinates == self._feature_categories),
            np.nan_to_num(coordinates, nan=0.5),
        )

    def _round_to_steps(self, points: np.ndarray) -> np.ndarray:
        step_counts = np.maximum(self._step_counts, 1)
        return np.where(self._step_counts > 0, np.round(points * step_counts) / step_counts, points)

    def sample_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` random points."""
        uniform = rng.random((count, len(self._space)))
        categories = np.floor(uniform * self._category_counts)
        return np.where(self._category_counts > 0, categories, self._round_to_steps(uniform))

    def fill_inactive(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return `points` with a random coordinate in place of each NaN."""
        return np.where(np.isnan(points), self.sample_points(len(points), rng), points)

    def mutate(self, points: np.ndarray, step_size: float, rng: np.random.Generator) -> np.ndarray:
        """Return `points` with about three coordinates each moved or resampled."""
        count, key_count = points.shape
        is_mutated = rng.random(points.shape) < 2 / key_count
        is_mutated[np.arange(count), rng.integers(key_count, size=count)] = True
        # A setting with few values must be able to reach the next one.
        step_sizes = np.maximum(step_size, (self._step_counts > 0) / self._step_counts.clip(1))
        moved = self._round_to_steps((points + rng.normal(0, step_sizes, points.shape)).clip(0, 1))
        mutated = np.where(self._category_counts > 0, self.sample_points(count, rng), moved)
        return np.where(is_mutated, mutated, points)


def _count_steps(distribution: Distribution) -> int:
    if distribution.kind == "int" and not distribution.log:
        return int(distribution.values[1] - distribution.values[0])
    return len(distribution.values) - 1 if distribution.kind == "choice" else 0
