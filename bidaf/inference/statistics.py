"""Confidence intervals and cross-validation folds.

The questions of one article are correlated, so articles are resampled and held out as clusters.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from bidaf.data.split import TokenizedSplit

FOLD_COUNT = 5
_RESAMPLE_COUNT = 2000
_MAX_CLUSTERS = 1000  # Beyond this, several articles share a cluster. The interval stays valid.


class VarianceComponent(NamedTuple):
    """The variance that one independent source of error adds to an estimate."""

    variance: float
    degrees_of_freedom: int


def get_cluster_ids(split: TokenizedSplit) -> np.ndarray:
    """Return each question's cluster: its article, its paragraph or the question itself.

    The coarsest level that has at least `FOLD_COUNT` clusters is used.
    """
    for cluster_ids in (split.article, split.paragraph):
        if cluster_ids.max() + 1 >= FOLD_COUNT:
            return cluster_ids % _MAX_CLUSTERS
    return np.arange(len(split)) % _MAX_CLUSTERS


def make_group_folds(cluster_ids: np.ndarray) -> list[np.ndarray]:
    """Return a question mask for each fold. Folds have similar sizes and split no cluster."""
    cluster_sizes, fold_sizes = np.bincount(cluster_ids), np.zeros(FOLD_COUNT)
    fold_by_cluster = np.zeros(len(cluster_sizes), int)
    for cluster in np.argsort(-cluster_sizes, kind="stable"):
        fold_by_cluster[cluster] = fold_sizes.argmin()
        fold_sizes[fold_by_cluster[cluster]] += cluster_sizes[cluster]
    return [fold_by_cluster[cluster_ids] == fold for fold in np.flatnonzero(fold_sizes)]


def bootstrap_cluster_variance(values: np.ndarray, cluster_ids: np.ndarray) -> VarianceComponent:
    """Return the cluster-bootstrap variance of the mean of the per-question `values`."""
    cluster_sums, cluster_sizes = np.bincount(cluster_ids, values), np.bincount(cluster_ids)
    cluster_count = len(cluster_sizes)
    degrees_of_freedom = max(cluster_count - 1, 1)
    samples = np.random.default_rng(0).integers(
        cluster_count, size=(_RESAMPLE_COUNT, cluster_count)
    )
    means = cluster_sums[samples].sum(1) / cluster_sizes[samples].sum(1)
    variance = float(means.var()) * cluster_count / degrees_of_freedom
    return VarianceComponent(variance, degrees_of_freedom)


def estimate_trial_variance(scores: Sequence[float]) -> list[VarianceComponent]:
    """Return the variance of the mean of the trials' `scores`, or [] for fewer than two."""
    if len(scores) < 2:
        return []
    return [VarianceComponent(float(np.var(scores, ddof=1)) / len(scores), len(scores) - 1)]


def compute_confidence_interval(
    estimate: float, components: Sequence[VarianceComponent], bound: float = np.inf
) -> tuple[float, float]:
    """Return the 95% interval of `estimate`, clipped to `[-bound, bound]`.

    It uses Student's t with the Welch-Satterthwaite degrees of freedom, because samples such as
    16 articles or 3 seeds are too small for the normal approximation.
    """
    variance = sum(component.variance for component in components)
    if variance < 1e-18:
        return estimate, estimate
    degrees_of_freedom = variance**2 / sum(
        component.variance**2 / component.degrees_of_freedom for component in components
    )
    half_width = float(stdtrit(degrees_of_freedom, 0.975)) * variance**0.5
    return max(estimate - half_width, -bound), min(estimate + half_width, bound)
