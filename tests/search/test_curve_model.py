"""The parts of the default sampler: encoding, the Gaussian process and the acquisition."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from bidaf.runs.search_config import Distribution
from bidaf.search.samplers import gaussian_process
from bidaf.search.samplers.acquisition import create_expected_improvement, refine_points
from bidaf.search.samplers.encoding import SpaceEncoder
from bidaf.search.samplers.gaussian_process import CurveModel, Inputs
from bidaf.search.samplers.history import History, standardize_losses
from bidaf.search.space import make_random_suggester

SPACE = {
    "rate": Distribution(kind="float", values=[1e-4, 1.0], log=True),
    "decay": Distribution(kind="float", values=[0.0, 0.4]),
    "width": Distribution(kind="int", values=[8, 64], log=True),
    "layers": Distribution(kind="int", values=[1, 3]),
    "constant": Distribution(kind="int", values=[3, 3]),
    "batch": Distribution(kind="choice", values=[128, 32, 48]),
    "vectors": Distribution(kind="choice", values=[[], ["glove"]]),
    "crop": Distribution(kind="choice", values=[None, 24]),
    "flag": Distribution(kind="choice", values=[False, True]),
}
NO_INPUTS = Inputs(np.zeros((0, 2)), np.zeros(0), np.zeros(0, int))
seeds = st.integers(0, 1000)


@given(seed=seeds)
def test_encoder_decodes_an_encoded_config_to_itself(seed):
    suggest, encoder = make_random_suggester(random.Random(seed)), SpaceEncoder(SPACE)
    config = {key: suggest(key, values) for key, values in SPACE.items()}
    decoded = encoder.decode(encoder.encode([config])[0])
    assert decoded == config | {key: pytest.approx(config[key]) for key in ("rate", "decay")}


@given(seed=seeds)
def test_encoder_mutations_stay_in_the_space_and_reach_every_choice(seed):
    encoder, rng = SpaceEncoder(SPACE), np.random.default_rng(seed)
    # Values of an earlier, wider space, and inactive settings.
    point = encoder.encode([{"rate": 0.0, "width": 512, "batch": 40, "vectors": ["other"]}])
    points = encoder.mutate(encoder.fill_inactive(point, rng).repeat(400, 0), 0.1, rng)
    configs = list(map(encoder.decode, points))
    assert all(SPACE[key].contains(value) for config in configs for key, value in config.items())
    assert {config["batch"] for config in configs} == {32, 48, 128}
    assert {config["crop"] for config in configs} == {None, 24}


@given(st.lists(st.floats(-1e30, 1e30) | st.just(math.inf), min_size=1, max_size=30))
def test_standardize_losses_is_finite_and_reverses_the_order(losses):
    scores = standardize_losses(np.array(sorted(losses)))
    assert np.isfinite(scores).all() and (np.diff(scores) <= 0).all()


def test_standardize_losses_outlier_leaves_the_good_losses_distinct():
    scores = standardize_losses(np.array([3.0, 3.1, 3.2, 3.3, 3.4, 1e30]))
    assert scores[0] - scores[4] > 0.5


def test_curve_model_gradient_equals_finite_differences(monkeypatch):
    checked_points, minimize = [], gaussian_process.minimize

    def check_gradient(function, start, **options):
        checked_points.append(point := start + rng.normal(0, 0.5, len(start)))
        expected = approx_fprime(point, lambda x: function(x)[0], 1e-6)
        assert function(point)[1] == pytest.approx(expected, abs=1e-3)
        return minimize(function, start, **options)

    monkeypatch.setattr(gaussian_process, "minimize", check_gradient)
    rng = np.random.default_rng(0)
    inputs = Inputs(rng.random((12, 2)), rng.random(12), np.arange(12) // 2)
    CurveModel(inputs, rng.normal(size=12), NO_INPUTS, np.arange(2))
    assert checked_points


def test_curve_model_crossing_curves_rank_differently_at_each_fidelity():
    features = np.random.default_rng(0).random((12, 2)).repeat(2, 0)
    fidelities = np.tile([0.0, 1.0], 12)
    scores = 3 * (features[:, 0] - 0.5) * (2 * fidelities - 1)
    inputs = Inputs(features, fidelities, np.arange(24) // 2)
    model = CurveModel(inputs, scores, NO_INPUTS, np.arange(2))
    configs = np.array([[0.1, 0.5], [0.9, 0.5]])
    assert model.predict(configs, 0)[0] == pytest.approx([1.2, -1.2], abs=0.3)
    assert model.predict(configs, 1)[0] == pytest.approx([-1.2, 1.2], abs=0.3)


@settings(max_examples=10)
@given(seed=seeds)
def test_refine_points_finds_the_good_region_and_avoids_pending_configs(seed):
    encoder = SpaceEncoder({key: Distribution(kind="float", values=[0.0, 1.0]) for key in "abcd"})
    rng = np.random.default_rng(seed)
    tried = encoder.sample_points(16, rng)
    history = History([], np.arange(16), np.zeros(16), standardize_losses(-tried.sum(1)))
    acquisition = create_expected_improvement(encoder, tried, history, 0.3)
    best = refine_points(tried, acquisition, encoder, rng)[:1]
    assert best.sum() > max(3, np.sort(tried.sum(1))[-2]) and acquisition(best) > 0
    with_pending = create_expected_improvement(encoder, np.concatenate([tried, best]), history, 0.3)
    assert with_pending(best) < 1e-6 * acquisition(best)
