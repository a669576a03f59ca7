import numpy as np
import pytest

from analysis import importance
from analysis.main_effects import SettingFeatures, sample_effect_variances
from analysis.param_importance import compute_param_importances
from analysis.run_collection import RunCollection
from benchmarks.fake_search import compute_regret, run_fake_search
from tests.analysis.helpers import update_trials

RANGES = {
    "train.lr": np.geomspace(1e-5, 1e-1, 99),
    "model.dropout": np.linspace(0, 0.6, 99),
    "model.hidden": np.geomspace(16, 256, 99),
    "model.encoder.cell": ["lstm", "gru"],
    "model.chars.encoder": ["none", "cnn"],
    "model.chars.dim": [8, 64],  # It has no effect.
}


def compute_true_importances():
    """The objective is additive, so varying one setting at a time gives its exact variance."""
    base = {key: values[0] for key, values in RANGES.items()}
    variances = {
        key: np.var([compute_regret(base | {key: value}) for value in values])
        for key, values in RANGES.items()
    }
    return {key: variance / sum(variances.values()) for key, variance in variances.items()}


def replace_nlls(run, nlls):
    fields = {
        trial.number: {"curve": [point.model_copy(update={"nll": nll}) for point in trial.curve]}
        for trial, nll in zip(run.trials, nlls, strict=True)
    }
    return update_trials(run, fields)


def test_importance_with_stopped_trials_finds_influential_settings(tmp_path):
    run = run_fake_search(tmp_path, {"budget.trials": 80, "sampler": "random"})
    assert sum(trial.state == "completed" for trial in run.trials) < 20
    importances = importance(run)
    assert max(importances, key=importances.get) in ("train.lr", "model.dropout")
    assert importances["train.lr"] > 2 * importances["model.chars.dim"]


@pytest.mark.parametrize(("sampler", "seed"), [("random", 0), ("tpe", 0)])
def test_importance_on_known_objective_recovers_order_and_fractions(tmp_path, sampler, seed):
    run = run_fake_search(tmp_path, {"budget.trials": 32, "sampler": sampler, "seed": seed})
    actual, expected = importance(run), compute_true_importances()
    assert list(actual)[:3] == sorted(expected, key=expected.get, reverse=True)[:3]
    assert list(actual)[-1] == "model.chars.dim" and sum(actual.values()) == pytest.approx(1)
    # A sampler that learns covers less of the space, so the fractions are less exact.
    assert actual == pytest.approx(expected, abs=0.1 if sampler == "random" else 0.15)


def test_importance_on_pure_noise_marks_no_setting_significant(tmp_path):
    run = run_fake_search(tmp_path, {"budget.trials": 12, "sampler": "random"})
    for seed in range(3):
        run = replace_nlls(run, np.random.default_rng(seed).normal(4, 0.1, 12).tolist())
        estimates = compute_param_importances(RunCollection(run)).values()
        assert len(estimates) == 6 and not any(e.is_significant for e in estimates)
    assert importance(replace_nlls(run, [4.0] * 12)) == {}


def test_effect_variances_give_no_credit_to_a_correlated_setting():
    rng, is_active = np.random.default_rng(0), np.ones(30, bool)
    cause = rng.uniform(size=30)
    settings = [
        SettingFeatures.from_numbers(is_active, values, values)
        for values in (cause, cause + rng.normal(0, 0.15, 30))
    ]
    variances = sample_effect_variances(settings, cause + rng.normal(0, 0.05, 30)).mean(0)
    assert variances[0] > 0.8 and variances[1] < 0.05
