"""The status, leaderboard, curves, comparison and report of one run agree with each other."""

import re

import pytest

from analysis import compare, ensemble, leaderboard, overfitting, report
from analysis.plots.charts import plot_optimization_history
from analysis.run_collection import RunCollection
from benchmarks.fake_search import run_fake_search
from bidaf import Run
from tests.helpers import copy_run, run_command, run_local_search


def replace_curve(run, trial_number, *points):
    trial = run.trials[trial_number]
    trial.curve = [
        trial.curve[0].model_copy(update={"epochs": epoch, "search_seconds": epoch} | point)
        for epoch, point in enumerate(points, 1)
    ]
    run.directory.write_bytes(trial.record_path, trial.model_dump_json().encode())


def make_run(directory, objective):
    """Return a run whose only trial has its best F1 at epoch 1 and its lowest NLL at epoch 2."""
    run = run_fake_search(directory, {"budget.trials": 1, "objective": objective})
    replace_curve(run, 0, {"f1": 70, "nll": 4}, {"f1": 65, "nll": 3}, {"f1": 60, "nll": 5})
    return Run(directory)


def test_status_names_the_epoch_of_its_scores(tmp_path):
    make_run(tmp_path, "f1")
    _, header, _, row, *_ = run_command("bidaf.search", "status", tmp_path).stdout.splitlines()
    assert re.split(r"\s{2,}", header)[2:4] == ["epochs", "best epoch"]
    assert row.split()[2:5] == ["3.00", "1.00", "70.00"]


def test_nll_is_the_same_in_leaderboard_and_curves(tmp_path):
    run = make_run(tmp_path, "f1")
    assert leaderboard(run)[0]["nll"] == overfitting(run)[0]["nll"] == 4
    assert overfitting(run)[0]["lowest_nll"] == 3


def test_nll_objective_determines_headline_and_progress_line(tmp_path):
    run = make_run(tmp_path, "nll")
    assert "best NLL 3.000" in run_command("bidaf.search", "status", tmp_path).stdout
    running_best = plot_optimization_history(RunCollection(run)).spec["datasets"]["running_best"]
    assert [point["score"] for point in running_best] == [4, 3, 3]


def test_report_headline_differs_by_the_gain(grid_run, tmp_path):
    report(grid_run, tmp_path / "report.html")
    headline = (tmp_path / "report.html").read_text().partition('id="tuned"')[2]
    single_f1, ensemble_f1 = map(float, re.findall(r"<b>([\d.]+)</b>", headline)[:2])
    assert ensemble_f1 - single_f1 == pytest.approx(
        ensemble(grid_run).scores["gain"]["f1"], abs=0.011
    )


def test_compare_names_only_other_settings_as_confounders(grid_run, tmp_path):
    for key in "model.subwords", "model.subwords.encoder":
        assert not any("other settings" in note for note in compare(grid_run, key).notes)
    variants = {"a": {"model.dropout": 0.0}, "b": {"model.dropout": 0.2, "train.clip": 1}}
    run = run_local_search(tmp_path, "fast", {"budget.epochs": 0.02, "variants": variants})
    assert "The groups differ in other settings too: clip." in compare(run, "dropout").notes


def test_compare_f1_interval_stays_within_possible_values(grid_run, tmp_path):
    run = Run(copy_run(grid_run, tmp_path / "run"))
    for trial_number, f1 in enumerate([90, 0, 90, 90]):
        replace_curve(run, trial_number, {"f1": f1})
    row = compare(run, "subwords").rows[1]
    assert (row["f1_low"], row["f1_difference"], row["f1_high"]) == (-100, -45, 100)
