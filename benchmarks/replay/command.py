"""The arguments and the output of `python -m benchmarks search`."""

import json
from pathlib import Path
from typing import Any

from analysis.tables import write_table
from benchmarks.replay.comparison import MethodFactory, compare_methods
from benchmarks.replay.lcbench import load_lcbench
from benchmarks.replay.ours import ControllerMethod
from benchmarks.replay.peers import PEERS
from benchmarks.replay.problem import Problem
from benchmarks.replay.table import TableProblem
from benchmarks.replay.warm_start import create_warm_start_methods
from bidaf.errors import UserError, suggest_closest_name

DEFAULT_TABLE_PATH = Path(__file__).parents[1] / "curves.csv"


def compare_searches(
    table: str | None,
    lcbench: str | None,
    tasks: str,
    seed_count: int,
    worker_count: int,
    peer_names: list[str] | None,
    warm_start: bool,
) -> dict[str, Any]:
    """Return the result of `compare_methods` for the command's arguments."""
    if min(seed_count, worker_count) < 1:
        raise UserError("--seeds and --workers must be at least 1.")
    if table and lcbench:
        raise UserError("Give either --table or --lcbench.")
    if warm_start and not lcbench:
        raise UserError("--warm-start requires --lcbench, which has related tasks.")
    methods: dict[str, MethodFactory] = {"ours": ControllerMethod}
    for name in peer_names or PEERS:
        if name not in PEERS:
            raise UserError(f"There is no peer {name}. {suggest_closest_name(name, PEERS)}")
        methods[name] = PEERS[name]
    if not lcbench:
        problem = TableProblem(Path(table or DEFAULT_TABLE_PATH))
        return compare_methods([problem], methods, seed_count, worker_count)
    problems = load_lcbench(Path(lcbench), tasks)
    if warm_start:
        sources: dict[str, dict[Problem, Problem]] = {
            "fewer epochs": {problem: problem.shorten() for problem in problems},
            "other data": {problem: problems[index - 1] for index, problem in enumerate(problems)},
        }
        methods = create_warm_start_methods(sources, worker_count)
    return compare_methods(problems, methods, seed_count, worker_count)


def print_comparison(comparison: dict[str, Any], *, as_json: bool) -> None:
    """Print JSON, or a row for each method with its mean regret at each compute."""
    if as_json:
        print(json.dumps(comparison, indent=2))
        return
    rows = [
        {"method": name, "compute_ratio": comparison["compute_ratio"].get(name)}
        | {f"at {compute}": round(regret, 3) for compute, regret in regrets.items()}
        for name, regrets in comparison["regret"].items()
    ]
    write_table(rows, "text")
