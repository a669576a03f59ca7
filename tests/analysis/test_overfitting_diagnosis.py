import pytest

from analysis import overfitting
from benchmarks.fake_search import run_fake_search


@pytest.mark.parametrize(
    ("state", "dev_nlls", "train_nlls", "expected"),
    [
        ("completed", [4, 3, 3.2, 3.5], [4, 3, 2, 1], ("overfits", 2, 0.5, 2.5)),
        ("completed", [4, 3, 2.9, 2.91], [4, 3, 2, 1], ("does not overfit", None, 0.01, 1.91)),
        ("completed", [4, 3, 5], [4, 3, 5], ("unstable", None, 2, 0)),
        ("stopped", [5, 4, 3], [5, 4, 3], ("too early to tell", None, 0, 0)),
    ],
)
def test_overfitting_reports_verdict_onset_rise_and_gap(
    tmp_path, state, dev_nlls, train_nlls, expected
):
    trial = run_fake_search(tmp_path, {"budget.trials": 1}).trials[0]
    points = enumerate(zip(dev_nlls, train_nlls, strict=True), 1)
    curve = [
        trial.curve[0].model_copy(update={"epochs": epoch, "nll": nll, "train_nll": train_nll})
        for epoch, (nll, train_nll) in points
    ]
    updated_trial = trial.model_copy(update={"state": state, "curve": curve})
    (tmp_path / trial.record_path).write_text(updated_trial.model_dump_json())
    (row,) = overfitting(tmp_path)
    assert [row[name] for name in ("verdict", "onset", "rise", "gap")] == pytest.approx(expected)
