import shutil
import statistics

import pytest
from scipy import stats

from analysis import __main__ as commands
from analysis import compare
from benchmarks.fake_search import run_fake_search
from bidaf import Run, UserError
from tests.analysis.helpers import update_trials
from tests.helpers import run_command


def test_compare_grid_aggregates_over_seeds(grid_run):
    comparison = compare(grid_run, "subwords")
    control, treatment = comparison.rows
    assert (comparison.control, treatment["model.subwords"], treatment["seeds"]) == (
        "without",
        "with",
        2,
    )
    groups = grid_run.trials[1::2], grid_run.trials[::2]
    f1 = [[trial.get_best_evaluation("f1").f1 for trial in group] for group in groups]
    nll = [[trial.get_best_evaluation("nll").nll for trial in group] for group in groups]
    assert treatment["f1_sd"] == pytest.approx(statistics.stdev(f1[0]))
    assert treatment["f1_difference"] == pytest.approx(
        statistics.mean(f1[0]) - statistics.mean(f1[1])
    )
    welch = stats.ttest_ind(*nll, equal_var=False).confidence_interval()
    assert (treatment["nll_low"], treatment["nll_high"]) == pytest.approx(welch)
    nll_increases = [
        [t.curve[-1].nll - t.get_best_evaluation("nll").nll for t in group] for group in groups
    ]
    difference = statistics.mean(nll_increases[0]) - statistics.mean(nll_increases[1])
    assert treatment["rise_low"] <= treatment["rise_difference"] == pytest.approx(difference)
    assert treatment["f1_low"] < treatment["f1_difference"] < treatment["f1_high"]
    assert control["f1_difference"] is None
    assert compare(grid_run, "subwords.encoder", against="CONCAT").control == "concat"


def test_compare_adaptive_search_uses_first_rung(asha_run):
    comparison = compare(asha_run, "chars.encoder")
    assert comparison.epochs == pytest.approx(asha_run.manifest.rungs[0])
    total = sum(row["trials"] * row["nll"] for row in comparison.rows)
    assert total == pytest.approx(sum(trial.curve[0].nll for trial in asha_run.trials))
    assert any("differ in other settings" in note for note in comparison.notes)


def test_compare_on_test_split_labels_and_records_the_evaluation(grid_run, tmp_path):
    run = shutil.copytree(grid_run.directory.local, tmp_path / "run")
    process = run_command(
        "analysis",
        "compare",
        run,
        "--by",
        "subwords",
        "--test",
        "--format",
        "latex",
        "--columns",
        "subwords=Subwords,f1,f1_difference=Gain",
    )
    assert r"Subwords & F1 & Gain \\" in process.stdout
    assert process.stdout.startswith(r"\begin{tabular}") and r"$\pm$" in process.stdout
    assert "on test" in process.stderr and Run(run).count_test_evaluations() == 1


def test_compare_on_test_split_with_unknown_column_records_no_evaluation(grid_run, tmp_path):
    run = shutil.copytree(grid_run.directory.local, tmp_path / "run")
    with pytest.raises(UserError, match="no column 'f2'"):
        commands.compare(str(run), by="subwords", test=True, columns="f2")
    assert not Run(run).count_test_evaluations()


def test_compare_with_unknown_key_suggests_closest(grid_run):
    with pytest.raises(UserError, match=r"mean model\.dropout"):
        compare(grid_run, "model.dropuot")


def test_compare_with_trial_stopped_between_rungs_excludes_it(tmp_path):
    run = run_fake_search(tmp_path, {"budget.trials": 4, "space": {}, "seeds": 4})
    early = run.trials[0].curve[0].model_copy(update={"epochs": 0.1, "step": 100, "rung": None})
    run = update_trials(run, {0: {"state": "stopped", "curve": [early]}})
    comparison = compare(run, "seed")
    assert (comparison.epochs, len(comparison.rows)) == (6, 3)
