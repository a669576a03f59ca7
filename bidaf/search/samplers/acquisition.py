"""How much a config is worth trying, and a local search for the configs that are worth most."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from bidaf.search.samplers.encoding import SpaceEncoder
from bidaf.search.samplers.gaussian_process import CurveModel, Inputs, compute_squared_distances
from bidaf.search.samplers.history import History

Acquisition = Callable[[np.ndarray], np.ndarray]  # [point, key] -> [point]. Higher is better.
_STEP_SIZES = 0.3, 0.2, 0.1
_PARENT_COUNT, _CHILDREN_PER_PARENT = 8, 12


def create_novelty(encoder: SpaceEncoder, tried: np.ndarray, radius: float) -> Acquisition:
    """Return a function that is 0 at the `tried` points, and nears 1 beyond `radius` from all.

    Distances are root mean squares over the keys, as fractions of their ranges.
    """
    tried_features = encoder.compute_features(tried)

    def compute_novelty(points: np.ndarray) -> np.ndarray:
        distances = compute_squared_distances(encoder.compute_features(points), tried_features)
        return (-np.expm1(-distances / points.shape[1] / radius**2)).prod(1)

    return compute_novelty


def create_expected_improvement(
    encoder: SpaceEncoder, tried: np.ndarray, history: History, radius: float
) -> Acquisition:
    """Return the expected improvement at the history's target fidelity, with two discounts.

    One is for noise, which another trial of a known config would mostly measure. The other is for
    lying within `radius` of a tried config: early rungs mislead, so leaders should differ.
    """
    features, fidelity = encoder.compute_features(tried), history.target_fidelity
    pending = np.setdiff1d(np.arange(len(tried)), history.indices)
    model = CurveModel(
        Inputs(features[history.indices], history.fidelities, history.indices),
        history.scores,
        Inputs(features[pending], np.zeros(len(pending)), pending),
        encoder.feature_keys,
    )
    best_mean = model.predict(features[history.indices], fidelity)[0].max()
    compute_novelty = create_novelty(encoder, tried, radius)

    def compute_expected_improvement(points: np.ndarray) -> np.ndarray:
        mean, deviation = model.predict(encoder.compute_features(points), fidelity)
        z_score = (mean - best_mean) / deviation
        density = np.exp(-(z_score**2) / 2) / math.sqrt(math.tau)
        improvement = deviation * (z_score * ndtr(z_score) + density)
        noise_fraction = model.residual_variance / (model.residual_variance + deviation**2)
        return improvement * (1 - np.sqrt(noise_fraction)) * compute_novelty(points)

    return compute_expected_improvement


def refine_points(
    points: np.ndarray, acquisition: Acquisition, encoder: SpaceEncoder, rng: np.random.Generator
) -> np.ndarray:
    """Mutate the best of `points` with shrinking steps. Return all distinct points, best first."""
    values = acquisition(points)
    for step_size in _STEP_SIZES:
        parents = points[np.argsort(-values, kind="stable")[:_PARENT_COUNT]]
        children = encoder.mutate(parents.repeat(_CHILDREN_PER_PARENT, 0), step_size, rng)
        points, first = np.unique(np.concatenate([points, children]), True, axis=0)
        values = np.concatenate([values, acquisition(children)])[first]
    return points[np.argsort(-values, kind="stable")]
