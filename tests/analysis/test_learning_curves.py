import re
import struct

import pytest

from analysis import curves
from analysis.plots.figure import Figure
from bidaf.errors import UserError
from tests.helpers import run_command


def test_curves_average_only_trials_that_differ_in_seed(grid_run):
    means = curves(grid_run, by="subwords").spec["datasets"]["means"]
    last = [row for row in means if row["group"] == "with"][-1]
    assert last["nll"] == pytest.approx(
        sum(trial.curve[-1].nll for trial in grid_run.trials[1::2]) / 2, abs=1e-4
    )
    assert not curves(grid_run, by="seed").spec["datasets"]["means"]


def test_curves_with_since_omit_earlier_points(grid_run):
    last_epoch = grid_run.trials[0].curve[-1].epochs
    assert len(curves(grid_run).spec["datasets"]["points"]) > 4
    assert len(curves(grid_run, since=last_epoch).spec["datasets"]["points"]) == 4
    with pytest.raises(UserError, match="at 99 epochs or later"):
        curves(grid_run, since=99)


def test_curves_of_asha_run_have_groups_and_markers(asha_run):
    datasets = curves(asha_run, by="subwords").spec["datasets"]
    assert {row["group"] for row in datasets["points"]} == {"with", "without"}
    markers = {(row["trial"], row["marker"]): row["epochs"] for row in datasets["markers"]}
    for trial in asha_run.trials:
        if trial.state == "stopped":
            expected = {"stopped early": trial.curve[-1]}
        else:
            expected = {
                "NLL minimum": trial.get_best_evaluation("nll"),
                "best checkpoint": trial.get_best_evaluation("f1"),
            }
        for marker, evaluation in expected.items():
            assert markers[str(trial.number), marker] == pytest.approx(evaluation.epochs, abs=1e-3)


def test_curves_command_writes_chart_and_prints_verdicts(grid_run, tmp_path):
    options = "--by", "subwords", "--panels", "nll,f1", "--size", "6x2.5", "--title", ""
    process = run_command("analysis", "curves", grid_run.directory, *options, cwd=tmp_path)
    assert struct.unpack(">II", (tmp_path / "curves.png").read_bytes()[16:24]) == (1800, 750)
    assert "For the caption: grid_run (synthetic data)" in process.stderr
    assert "verdict" in process.stdout and (tmp_path / "curves.png").stat().st_size > 10_000


def test_curves_with_panels_title_and_size_has_only_those(grid_run, tmp_path):
    options = {"panels": ["tuned_f1", "lr"], "title": "<Scores>", "size": (5.5, 3)}
    figure = curves(grid_run, tmp_path / "curves.svg", **options)
    svg = (tmp_path / "curves.svg").read_text()
    assert re.findall("Y-axis titled '(.*?)'", svg) == ["Dev F1, tuned", "Learning rate"]
    assert "&lt;Scores&gt;" in svg and "trial(s)" not in svg and 'width="5.5in" height="3in"' in svg
    figure.save(tmp_path / "curves.pdf")
    assert b"/MediaBox [0 0 396 216]" in (tmp_path / "curves.pdf").read_bytes()
    natural_size = re.search('viewBox="0 0 (.*?) (.*?)"', Figure(figure.spec)._repr_svg_()).groups()
    assert list(map(float, natural_size)) == pytest.approx([5.5 * 96, 3 * 96], abs=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"panels": "nll,loss"}, "no panel 'loss'"),
        ({"panels": []}, "no panel"),
        ({"size": "800x600"}, "in inches"),
        ({"size": 6}, "in inches"),
        ({"size": "nanx2"}, "in inches"),
        ({"size": (2, 1)}, "do not fit"),
    ],
)
def test_curves_with_invalid_style_raises(grid_run, options, message):
    with pytest.raises(UserError, match=message):
        curves(grid_run, **options)
