"""Every trial records its model's size, and `limits` bounds that before a trial starts."""

import pytest

from benchmarks.fake_search import run_fake_search
from bidaf import UserError
from bidaf.errors import NoEvaluatedTrialError
from bidaf.search import add_trial
from bidaf.search.registry import SAMPLERS
from bidaf.search.samplers import base
from bidaf.storage.tensor_files import deserialize_arrays
from tests.helpers import read_best_weights


def test_trial_parameter_count_equals_its_stored_weights(grid_run):
    for trial in grid_run.trials:
        weights = deserialize_arrays(read_best_weights(grid_run, trial.number), "weights")
        assert trial.parameter_count == sum(array.size for array in weights.values())
    without_subwords, with_subwords = grid_run.trials[:2]
    assert 0 < without_subwords.inference_mflops < with_subwords.inference_mflops


@pytest.fixture(scope="module")
def unlimited_trials(tmp_path_factory):
    overrides = {"sampler": "random", "budget.trials": 8}
    return run_fake_search(tmp_path_factory.mktemp("unlimited"), overrides).trials


@pytest.mark.parametrize(
    ("sampler", "name"),
    [
        *((name, "parameter_count") for name in SAMPLERS.entries),
        ("optuna:TPESampler", "inference_mflops"),
    ],
)
def test_search_with_a_limit_starts_only_smaller_models(unlimited_trials, tmp_path, sampler, name):
    limit = sorted(getattr(trial, name) for trial in unlimited_trials)[2]
    overrides = {"sampler": sampler, "budget.trials": 6, f"limits.{name}": limit}
    run = run_fake_search(tmp_path, overrides | {"start_from": [{"model.hidden": 256}]})
    assert len(run.trials) == 6 and all(getattr(trial, name) <= limit for trial in run.trials)
    with pytest.raises(UserError, match=f"too large: its {name} of .* exceeds limits.{name}"):
        add_trial(run, {"model.hidden": 256})


def test_grid_with_a_limit_skips_points_until_it_is_raised(tmp_path, capsys):
    grid = {"space": None, "train.lr": 0.01, "grid.model.hidden": [8, 512, 9]}
    run = run_fake_search(tmp_path, grid | {"limits.parameter_count": 1e6})
    assert [trial.params["model.hidden"] for trial in run.trials] == [8, 9]
    assert "Skipping hidden=512: its parameter_count" in capsys.readouterr().err
    assert [t.params["model.hidden"] for t in run_fake_search(tmp_path, grid).trials] == [8, 9, 512]


def test_search_with_no_config_within_limits_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "_LIMITED_ATTEMPTS", 50)
    with pytest.raises(NoEvaluatedTrialError, match="No config was found within `limits`"):
        run_fake_search(tmp_path, {"limits.parameter_count": 10})
