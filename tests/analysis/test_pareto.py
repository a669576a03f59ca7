import pytest
from numpy.random import default_rng

from analysis import leaderboard
from analysis.plots.pareto import plot_pareto_fronts
from analysis.ranking import hide_unrecorded_costs
from analysis.run_collection import RunCollection
from benchmarks.fake_search import run_fake_search
from tests.analysis.helpers import record_costs


@pytest.mark.parametrize(("objective", "sign"), [("f1", 1), ("nll", -1)])
def test_pareto_front_has_exactly_the_undominated_trials(tmp_path, objective, sign):
    run = run_fake_search(
        tmp_path, {"budget.trials": 25, "sampler": "random", "objective": objective}
    )
    costs = dict(enumerate(default_rng(0).integers(1, 15, (25, 2)).tolist()))
    run = record_costs(run, costs | {0: (None, None)})
    spec = plot_pareto_fronts(RunCollection(run)).spec
    assert "1 trial(s) of an earlier release" in spec["title"]["subtitle"][-1]
    for name, rows in spec["datasets"].items():
        points = {(row["cost"], -sign * row["score"]) for row in rows}
        expected = {
            p for p in points if not any(q[0] <= p[0] and q[1] <= p[1] for q in points - {p})
        }
        assert {(r["cost"], -sign * r["score"]) for r in rows if r["on_front"]} == expected
        listed = {str(row["trial"]): row[name] for row in leaderboard(run) if row[name]}
        assert listed == {row["trial"]: row["cost"] for row in rows}


def test_run_without_recorded_costs_has_no_chart_and_no_empty_columns(tmp_path):
    run = record_costs(run_fake_search(tmp_path, {"budget.trials": 1}), {0: (None, None)})
    assert plot_pareto_fronts(RunCollection(run)) is None
    assert leaderboard(run)[0]["parameter_count"] is None
    assert "parameter_count" not in hide_unrecorded_costs(leaderboard(run))[0]
