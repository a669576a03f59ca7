"""Carrying a search forward: a changed space, and `warm_start`."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.fake_search import FAKE_SEARCH_PATH, run_fake_search
from bidaf import Run, UserError
from bidaf.cli import search_commands
from bidaf.runs.search_config import Distribution
from bidaf.search import load_search
from bidaf.search.registry import SAMPLERS
from bidaf.search.space import to_canonical_json
from tests.helpers import load_journal_study

RANDOM = {"sampler": "random"}
# The base's values of the new dimensions are in range, out of a log range, and null.
REVISED_SPACE = {
    "space.train.lr": {"float": [1e-3, 3e-3], "log": True},
    "space.model.hidden": {"int": [8, 512], "log": True},
    "space.model.encoder.cell": {"choice": ["gru"]},
    "space.model.chars.encoder": {"choice": ["none", "cnn", "flat"]},
    "space.train.clip": {"float": [1, 9]},
    "space.train.weight_decay": {"float": [1e-3, 0.1], "log": True},
    "space.train.max_context": {"int": [100, 200]},
}
BASE_VALUES = {"train.clip": 5, "train.weight_decay": 0, "train.max_context": None}
OPTUNA_SAMPLERS = [f"optuna:{name}Sampler" for name in ("TPE", "QMC", "NSGAII")]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("sampler", [*SAMPLERS.entries, *OPTUNA_SAMPLERS])
def test_resume_revised_space_retains_trials_and_samples_within_it(tmp_path, capsys, sampler):
    first = run_fake_search(tmp_path, {"sampler": sampler, "budget.trials": 6} | BASE_VALUES)
    first_trials = first.trials
    run = run_fake_search(tmp_path, {"sampler": sampler, "budget.trials": 12} | REVISED_SPACE)
    for old, new in zip(first_trials, run.trials, strict=False):
        assert (new.curve, new.params) == (old.curve, old.params | BASE_VALUES)
    space, new_trials = run.manifest.search.space, run.trials[6:]
    assert len({to_canonical_json(trial.settings) for trial in run.trials}) == 12
    assert all(space[k].contains(value) for t in new_trials for k, value in t.params.items())
    (revision,) = run.manifest.revisions
    assert (revision.trial_count, revision.previous_space) == (6, first.manifest.search.space)
    output = capsys.readouterr().err
    assert "train.clip: was fixed at 5.0, is now {float: [1.0, 9.0]}" in output
    assert len(revision.changes) == len(REVISED_SPACE) and "failed" not in output
    for trial, stored in zip(run.trials, load_journal_study(run).trials, strict=True):
        assert stored.params | stored.user_attrs == trial.params | {"state": trial.state}


def test_resume_each_change_of_space_is_one_revision(tmp_path, capsys):
    wider = {"space.model.dropout.float": [0, 0.8]}
    for trial_count, overrides in (2, {}), (2, wider), (3, wider), (4, {"model.dropout": 0.25}):
        run = run_fake_search(tmp_path, RANDOM | overrides | {"budget.trials": trial_count})
    assert [revision.trial_count for revision in run.manifest.revisions] == [2, 3]
    assert run.trials[3].settings["model.dropout"] == 0.25
    assert capsys.readouterr().err.count("No trial has started in the revised space") == 1
    search_commands.status(str(tmp_path))
    expected = "From trial 3 on, model.dropout: was {float: [0.0, 0.8]}, is now fixed at 0.25"
    assert expected in capsys.readouterr().out


def test_resume_new_dimension_is_a_param_only_where_it_has_an_effect(tmp_path):
    run_fake_search(tmp_path, RANDOM | {"budget.trials": 8})
    new_dimensions = {
        "space.model.chars.kernel": {"int": [2, 7]},
        "space.train.clip": {"float": [1, 9], "when": {"model.encoder.cell": "gru"}},
        "space.model.subwords.vocab_size": {"choice": [60]},
    }
    overrides = {"model.subwords": {"encoder": "concat"}} | new_dimensions | {"budget.trials": 9}
    trials = run_fake_search(tmp_path, RANDOM | overrides).trials
    for params in (trial.params for trial in trials):
        assert ("model.chars.kernel" in params) == (params["model.chars.encoder"] == "cnn")
        assert ("train.clip" in params) == (params["model.encoder.cell"] == "gru")
    assert trials[0].params["model.subwords.vocab_size"] == 100
    assert trials[0].assets["subwords"] != trials[8].assets["subwords"]


@given(
    kind=st.sampled_from(["int", "float"]),
    bounds=st.lists(st.integers(-9, 9), min_size=2, max_size=2, unique=True).map(sorted),
    value=st.floats(-20, 20),
)
def test_distribution_clip_returns_a_value_that_it_contains(kind, bounds, value):
    distribution = Distribution(kind=kind, values=bounds)
    clipped = distribution.clip(value)
    assert distribution.contains(clipped) and bounds[0] <= clipped <= bounds[1]
    assert distribution.contains(value) == (clipped == value)


@pytest.fixture(scope="module")
def earlier_run(tmp_path_factory):
    return run_fake_search(tmp_path_factory.mktemp("earlier"), RANDOM | {"budget.trials": 9})


@pytest.mark.parametrize("sampler", ["random", "optuna:TPESampler"])
def test_warm_start_runs_the_best_config_first_and_resumes_without_its_run(
    earlier_run, tmp_path, sampler
):
    earlier = str(shutil.copytree(earlier_run, tmp_path / "earlier"))
    overrides = {"sampler": sampler, "warm_start": [earlier], "budget.epochs": 2}
    overrides |= {"space.model.dropout.float": [0.7, 0.8], "space.train.clip.float": [1, 9]}
    first = run_fake_search(tmp_path / "run", overrides | {"budget.trials": 2})
    configs = first.manifest.search.warm_start_trials[earlier]
    assert [c.params for c in configs] == [t.params | {"train.clip": 5} for t in earlier_run.trials]
    assert sorted(config.rank for config in configs) == [(index + 0.5) / 9 for index in range(9)]
    best_params = earlier_run.rank_trials()[0][0].params | {"train.clip": 5, "model.dropout": 0.7}
    shutil.rmtree(earlier)
    resumed = run_fake_search(tmp_path / "run", overrides | {"budget.trials": 4})
    assert [t.params == best_params for t in resumed.trials] == [True, False, False, False]
    assert resumed.manifest.search.warm_start_trials == {earlier: configs}


def test_warm_start_path_is_relative_to_its_file_and_stays_as_typed(tmp_path):
    (tmp_path / "s.yaml").write_text("warm_start: [007, 's3://b/r']\nspace.train.clip.int: [1, 3]")
    assert load_search(tmp_path / "s.yaml").warm_start == [str(tmp_path / "007"), "s3://b/r"]


def test_warm_start_bad_input_raises_and_creates_no_run(earlier_run, tmp_path):
    with pytest.raises(UserError, match=r"warm_start: .*missing is not a run"):
        run_fake_search(tmp_path / "run", {"warm_start": str(tmp_path / "missing")})
    unevaluated = shutil.copytree(earlier_run, tmp_path / "unevaluated")
    shutil.rmtree(unevaluated / "trials")
    with pytest.raises(UserError, match="has a result yet"):
        run_fake_search(tmp_path / "run", {"warm_start": Run(unevaluated).directory.location})
    assert not (tmp_path / "run").exists()
    with pytest.raises(UserError, match="warm_start: it needs a `space`"):
        load_search(FAKE_SEARCH_PATH, {"warm_start": "run", "space": None})
