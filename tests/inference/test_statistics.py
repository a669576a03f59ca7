import numpy as np

from bidaf.inference.statistics import (
    bootstrap_cluster_variance,
    compute_confidence_interval,
    make_group_folds,
)


def test_group_folds_split_no_cluster():
    cluster_ids = np.random.default_rng(0).integers(16, size=500)
    masks = make_group_folds(cluster_ids)
    assert (np.sum(masks, 0) == 1).all() and sum(
        len(set(cluster_ids[mask])) for mask in masks
    ) == 16


def test_confidence_interval_with_cluster_effects_has_nominal_coverage():
    rng, cluster_ids = np.random.default_rng(0), np.repeat(np.arange(16), 50)
    samples = (rng.normal(size=16)[cluster_ids] + rng.normal(size=800) for _ in range(400))
    bounds = [
        compute_confidence_interval(
            values.mean(), [bootstrap_cluster_variance(values, cluster_ids)]
        )
        for values in samples
    ]
    assert 0.92 < np.mean([low < 0 < high for low, high in bounds]) < 0.98
