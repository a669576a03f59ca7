"""Hyperparameter importance, measured on dev NLL after equal training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from analysis.main_effects import SettingFeatures, sample_effect_variances
from analysis.run_collection import RunCollection, RunLocations, TrialView
from bidaf.runs.search_config import Distribution

_MIN_TRIAL_COUNT = 8
_MAX_CATEGORY_COUNT = 8
_REFERENCE_VALUE_COUNT = 33
_MIN_EFFECT_PROBABILITY = 0.95
_OUTLIER_FACTOR = 10  # NLL is capped at the median plus this many times (median - minimum).


@dataclass(frozen=True)
class Importance:
    """One setting's fraction of the variance that all settings explain, with its 90% interval."""

    fraction: float
    low: float
    high: float
    is_significant: bool  # Whether the setting has an effect with 95% posterior probability.


def _list_distributions(runs: RunCollection, key: str) -> list[Distribution | None]:
    return [run.manifest.search.space.get(key) for run in runs.runs]


def is_continuous(runs: RunCollection, key: str, values: list[Any]) -> bool:
    """Return True if the `values` of the setting `key` are too many numbers to be categories."""
    is_range = any(
        distribution and distribution.kind != "choice"
        for distribution in _list_distributions(runs, key)
    )
    is_numeric = all(type(value) in (int, float) for value in values)
    return is_numeric and len(set(values)) > (3 if is_range else _MAX_CATEGORY_COUNT)


def is_log_scale(runs: RunCollection, key: str) -> bool:
    """Return True if every run samples the setting `key` on a log scale."""
    return all(distribution and distribution.log for distribution in _list_distributions(runs, key))


def _build_features(
    runs: RunCollection, key: str, views: list[TrialView]
) -> SettingFeatures | None:
    """Return the features of the setting `key`, or None if it has one value among `views`."""
    is_active = np.array([key in view.group_values for view in views])
    active_views = [view for view in views if key in view.group_values]
    labels = [view.format_value(key) for view in active_views]
    values = [view.group_values[key] for view in active_views]
    if len(set(labels)) < 2:
        return None
    if any(type(value) not in (int, float) for value in values):
        return SettingFeatures.from_categories(is_active, labels)
    if is_continuous(runs, key, values):
        numbers = np.log(values) if is_log_scale(runs, key) else np.array(values)
        reference = np.linspace(numbers.min(), numbers.max(), _REFERENCE_VALUE_COUNT)
        return SettingFeatures.from_numbers(is_active, numbers, reference)
    _, ranks = np.unique(values, return_inverse=True)
    return SettingFeatures.from_numbers(is_active, ranks, np.unique(ranks))


def compute_param_importances(runs: RunCollection) -> dict[str, Importance]:
    """Return the importance of each varied setting, as `importance` defines it."""
    _, curves = runs.truncate_curves()
    nlls = np.array([curve[-1].nll for curve in curves.values()])
    features = {
        key: setting
        for key in runs.list_varied_keys()
        if (setting := _build_features(runs, key, list(curves)))
    }
    if len(curves) < _MIN_TRIAL_COUNT or not features or not np.ptp(nlls):
        return {}
    if median_gap := np.median(nlls) - nlls.min():  # One unstable trial must not decide the result.
        nlls = np.minimum(nlls, np.median(nlls) + _OUTLIER_FACTOR * median_gap)
    variances = sample_effect_variances(list(features.values()), nlls)
    fractions = variances / variances.sum(1).mean()
    importances = {
        key: Importance(
            float(samples.mean()),
            low=float(np.quantile(samples, 0.05)),
            high=min(1.0, float(np.quantile(samples, 0.95))),
            is_significant=bool(np.mean(samples > 0) >= _MIN_EFFECT_PROBABILITY),
        )
        for key, samples in zip(features, fractions.T, strict=True)
    }
    return dict(sorted(importances.items(), key=lambda item: -item[1].fraction))


def importance(runs: RunLocations) -> dict[str, float]:
    """Estimate the effect of each varied setting on dev NLL, by a Bayesian additive regression.

    A setting's importance is the variance of its main effect over its sampled range, as a fraction
    of the sum over all settings. Interactions and the seed count as noise.
    Trials are compared at the last epoch of the shortest finished trial, so stopped trials count.

    Args:
        runs: A run (path, URI or `Run`), or a list of runs that have the same dev data.

    Returns:
        Each setting's importance by dotted key, highest first. The values sum to 1. The dict is
        empty if fewer than 8 trials were evaluated at that epoch.
    """
    importances = compute_param_importances(RunCollection(runs).require_evaluated_trials())
    return {key: estimate.fraction for key, estimate in importances.items()}
