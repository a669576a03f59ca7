"""Taking the winner further: `config` and `retrain`."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.fake_search import FakeTrialRunner, run_fake_search
from bidaf import UserError
from bidaf.data.synthetic import generate_synthetic_split
from bidaf.runs.schema import TrialResult
from bidaf.search import export_config, load_search
from bidaf.search.executors.local import LocalExecutor
from bidaf.search.retraining import execute_retraining
from bidaf.search.retraining_summary import _score_questions
from bidaf.search.space import SearchSpace
from tests.helpers import write_questions

# The fake objective ignores `train.clip`, and is much worse at a high dropout rate.
GRID = {"space": None, "train.lr": 0.002, "train.optimizer": "muon", "model.dropout": 0.15}
EQUAL_CONFIGS = GRID | {"grid.train.clip": list(range(1, 21))}


def retrain_fake(run, out, overrides=(), top=3, seeds=4, runner=FakeTrialRunner):
    return execute_retraining(run, overrides, top, seeds, out, LocalExecutor(runner))


def list_scores(result, row):
    trials = (t for t in result.run.trials if t.params["variant"] == f"trial-{row['trial']}")
    return [getattr(trial.curve[-1], result.metric) for trial in trials]


@pytest.fixture(scope="module")
def equal_run(tmp_path_factory):
    return run_fake_search(tmp_path_factory.mktemp("equal"), EQUAL_CONFIGS)


def test_retrain_equal_configs_shows_the_selection_bias_and_no_difference(equal_run, tmp_path):
    result = retrain_fake(equal_run, tmp_path)
    winner, *others = result.rows
    assert [row["trial"] for row in result.rows] == [
        t.number for t, _ in equal_run.rank_trials()[:3]
    ]
    assert {trial.settings["train.seed"] for trial in result.run.trials} == {1, 2, 3, 4}
    assert np.mean([row["overstated"] for row in result.rows]) > 0
    assert "cannot be distinguished" in result.notes[0] and len(result.notes) == 2
    winner_scores = list_scores(result, winner)
    expected = stats.ttest_1samp(winner_scores, 0).confidence_interval()
    assert (winner["low"], winner["high"]) == pytest.approx(expected)
    for row in others:
        welch = stats.ttest_ind(list_scores(result, row), winner_scores, equal_var=False)
        interval = row["difference_low"], row["difference_high"]
        assert interval == pytest.approx(welch.confidence_interval())


@pytest.mark.parametrize("objective", ["f1", "nll"])
def test_retrain_different_configs_confirms_the_winner(tmp_path, objective):
    grid = {"space": None, "train.lr": 0.002, "grid.model.dropout": [0.5, 0.15], "seeds": [0, 2]}
    run = run_fake_search(tmp_path / "run", grid | {"objective": objective})
    result = retrain_fake(run, tmp_path / "retrained", seeds=3)
    assert [row["verdict"] for row in result.rows] == ["winner", "worse"]
    assert "is better than each runner-up" in result.notes[0] and result.metric == objective
    points = [(t.settings["model.dropout"], t.settings["train.seed"]) for t in result.run.trials]
    assert points == [(dropout, seed) for seed in (1, 3, 4) for dropout in (0.15, 0.5)]


def test_retrain_with_overrides_applies_and_names_them_and_extends(equal_run, tmp_path):
    overrides = ["budget.epochs=24", "model.dropout=0.16"]
    first_trials = retrain_fake(equal_run, tmp_path, overrides, top=1, seeds=2).run.trials
    result = retrain_fake(equal_run, tmp_path, overrides, top=2, seeds=3)
    assert result.run.trials[:2] == first_trials and len(result.run.trials) == 6
    assert {(t.curve[-1].epochs, t.settings["model.dropout"]) for t in first_trials} == {(24, 0.16)}
    assert "the effect of changing budget.epochs, model.dropout." in result.notes[-1]


class DivergingRunner(FakeTrialRunner):
    def run_interval(self):
        if self.task.trial.number in (1, 3):
            return TrialResult(state="diverged", error="The loss is not finite.")
        return super().run_interval()


def test_retrain_diverged_seeds_are_excluded_and_reported(equal_run, tmp_path):
    result = retrain_fake(equal_run, tmp_path, top=2, seeds=2, runner=DivergingRunner)
    assert [(row["seeds"], row["verdict"]) for row in result.rows] == [(2, "winner"), (0, None)]
    assert result.format_rows()[1]["mean (95%)"] == ""
    assert "2 retraining(s) did not complete" in result.notes[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"top": 0}, "top must be at least 1"),
        ({"seeds": 1}, "seeds must be from 2"),
        ({"overrides": ["train.seed=3"]}, "its seeds from --seeds"),
        ({"overrides": ["grid.model.hidden=[8]"]}, "its configs from --top"),
        ({"overrides": ["train.optimizer=adadelta"]}, "would inherit train.lr"),
    ],
)
def test_retrain_bad_input_raises_and_creates_no_run(equal_run, tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        retrain_fake(equal_run, tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


def test_retrain_changed_dev_file_raises(tmp_path):
    questions = generate_synthetic_split("synthetic/dev")
    dev_path = write_questions(tmp_path / "dev.jsonl", questions)
    run = run_fake_search(tmp_path / "run", GRID | {"data.dev": str(dev_path)})
    write_questions(dev_path, questions[1:])
    with pytest.raises(UserError, match=r"the content of .*dev\.jsonl has changed"):
        retrain_fake(run, tmp_path / "out")


@pytest.mark.parametrize("metric", ["f1", "em", "tuned_f1", "tuned_em"])
def test_score_questions_mean_equals_the_recorded_score(grid_run, metric):
    trial, best = grid_run.rank_trials()[-1]
    scores = _score_questions(grid_run, trial, metric, grid_run.load_split("dev"))
    assert scores.mean() == pytest.approx(getattr(best, metric))


def test_export_config_every_trial_loads_with_its_settings_and_rungs(tmp_path):
    run = run_fake_search(tmp_path / 'a "run"\n#', {"budget.trials": 4, "resources.cpus": 2})
    assert export_config(run) == export_config(run, run.rank_trials()[0][0].number)
    for trial in run.trials:
        text = export_config(run, trial.number)
        (tmp_path / "trial.yaml").write_text(text)
        search = load_search(tmp_path / "trial.yaml")
        assert SearchSpace(search).resolve_settings({}).flatten_active() == trial.settings
        assert (search.rungs, search.resources.cpus) == (run.manifest.rungs, 2)
        assert ("did not reach budget.epochs" in text) == (trial.state == "stopped")
