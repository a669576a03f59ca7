import json

import pytest

from analysis import leaderboard
from tests.helpers import run_command


def test_leaderboard_of_several_runs_ranks_them_together(asha_run, grid_run):
    rows = json.loads(
        run_command(
            "analysis", "leaderboard", asha_run.directory, grid_run.directory, "--json"
        ).stdout
    )
    assert rows == leaderboard([asha_run, grid_run, asha_run]) and len(rows) == 9 + 4
    scores = [row["tuned_f1"] if row["beats_no_answer"] else -row["nll"] for row in rows]
    assert scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("top", ["0", "-1"])
def test_leaderboard_with_top_below_one_exits_with_error(grid_run, top):
    process = run_command(
        "analysis", "leaderboard", str(grid_run.directory), f"--top={top}", expect=2
    )
    assert "--top must be at least 1" in process.stderr
