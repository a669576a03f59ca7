"""The benchmark that replays searches over recorded learning curves."""

import csv
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.curves import SEARCH_PATH, record_curves, sample_distinct_configs
from benchmarks.replay.command import DEFAULT_TABLE_PATH
from benchmarks.replay.comparison import compare_methods, iter_regrets
from benchmarks.replay.lcbench import load_lcbench
from benchmarks.replay.ours import ControllerMethod
from benchmarks.replay.peers import PEERS, RandomAsha
from benchmarks.replay.problem import CurvePoint, Problem
from benchmarks.replay.simulation import START_COMPUTE, SearchMethod, simulate_search
from benchmarks.replay.table import TableProblem, read_table
from benchmarks.replay.warm_start import create_warm_start_methods
from bidaf.errors import UserError
from bidaf.runs.search_config import Distribution
from bidaf.search.config.loader import load_search
from tests.helpers import run_command


def write_table(path, rows, header=("rate", "cell", "epochs", "seconds", "loss")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def write_curves(path, final_losses):
    """Write a config for each final loss. Its earlier losses are higher, in the same order."""
    rows = [
        (10.0**-index, "gru", epoch, epoch, loss + 100 - epoch)
        for index, loss in enumerate(final_losses)
        for epoch in range(1, 101)
    ]
    return write_table(path, rows)


class QuadraticProblem(Problem):
    space = {key: Distribution(kind="float", values=[0.0, 1.0]) for key in "abcd"}
    best_loss, median_loss, worst_loss = 0, 0.5, 9

    def create_lookup(self):
        def look_up_curve(params):
            loss = sum((value - 0.75) ** 2 for value in params.values())
            return [CurvePoint(epochs / 50, loss + 1 / epochs - 0.02) for epochs in (2, 6, 18, 50)]

        return look_up_curve


class ScriptedMethod(SearchMethod):
    """Starts the given trial numbers in order, and continues a trial up to `last_index`."""

    def __init__(self, numbers, last_index, stop_epochs=math.inf):
        self.numbers, self.last_index, self.stop_epochs = iter(numbers), last_index, stop_epochs

    def start_trial(self):
        number = next(self.numbers, None)
        return None if number is None else (number, {"rate": 1.0})

    def report_evaluation(self, trial_number, index, point):
        return index < self.last_index[trial_number]

    def report_progress(self, trial_number, epochs):
        return epochs < self.stop_epochs


def test_table_problem_maps_proposals_to_the_nearest_untried_rank(tmp_path):
    look_up_curve = TableProblem(write_curves(tmp_path / "t.csv", [1, 2, 3, 4, 5])).create_lookup()
    curves = [look_up_curve({"rate": 0.7}) for _ in range(6)]
    assert [curve and curve[-1].loss for curve in curves] == [2, 3, 1, 4, 5, None]
    assert curves[0] == [(0.04, 98), (0.12, 90), (0.36, 66), (1, 2)]


@pytest.mark.parametrize("cell", ["nan", "inf", "", "NaN"])
def test_table_problem_curve_ends_at_its_first_loss_that_is_not_finite(tmp_path, cell):
    losses = {"None": [9, cell, 1, 1], "lstm": [9, 8, 7, 6], "gru": [9, 8, 7, 4]}
    rows = [(1, key, 2**n, 2**n, curve[n]) for key, curve in losses.items() for n in range(4)]
    problem = TableProblem(write_table(tmp_path / "t.csv", rows))
    assert problem.space == {"cell": Distribution(kind="choice", values=list(losses))}
    first, second, *_ = problem.create_lookup()({"cell": "None"})
    assert first == (1 / 8, 9) and second.compute == 2 / 8 and not math.isfinite(second.loss)
    assert [problem.compute_regret(loss) for loss in (4, 5, math.inf)] == [0, 1, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not a CSV table"),
        ("a,epochs,loss\n1,1,1", "no column seconds"),
        ("epochs,seconds,loss\n1,1,1", "no setting column"),
        ("a,epochs,seconds,loss\n1,1,1,high", "must be numbers"),
        ("a,epochs,seconds,loss\n1,1,,1", "finite seconds"),
        ("a,epochs,seconds,loss\n1,1,1,1\n1,1,1,2", "the same settings and epochs"),
        ("a,epochs,seconds,loss\n1,1,1,1\n2,1,1,1", "below the median"),
    ],
)
def test_table_problem_invalid_file_names_the_cause(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        TableProblem(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("method", "worker_count", "computes"),
    [
        # Each start and each resume is paid for.
        (ScriptedMethod([0, 1, 0], {0: 0, 1: 0}), 1, [(0.04, 1), (0.08, 2), (0.16, 3)]),
        # A busy worker is paid for, and an idle one is not.
        (ScriptedMethod([0, 1], {0: 0, 1: 1}), 3, [(0.08, 2), (0.08, 2), (0.16, 2)]),
        # Trial 1 is stopped at the first event after its first epoch.
        (ScriptedMethod([0, 1], {0: 0, 1: 3}, stop_epochs=1), 2, [(0.08, 2)]),
    ],
)
def test_simulate_search_counts_the_compute_that_ran(tmp_path, method, worker_count, computes):
    problem = TableProblem(write_curves(tmp_path / "t.csv", [1, 2, 3]))
    expected = [compute + start_count * START_COMPUTE for compute, start_count in computes]
    points = simulate_search(method, problem, worker_count)
    assert [point.compute for point in points] == pytest.approx(expected)


@pytest.mark.parametrize("create_method", [ControllerMethod, *PEERS.values()])
@settings(max_examples=2)
@given(seed=st.integers(0, 1000), worker_count=st.integers(1, 6))
def test_method_small_table_completes_the_best_config(
    tmp_path_factory, create_method, seed, worker_count
):
    path = write_curves(tmp_path_factory.mktemp("table") / "t.csv", [3, 1, math.nan, 2, 4, 5])
    problem = TableProblem(path)
    regrets = list(iter_regrets(create_method(problem, seed), problem, worker_count))
    assert regrets == sorted(regrets, reverse=True) and regrets[-1] == 0


def test_compare_methods_ratio_is_one_for_itself_and_high_for_random_search():
    methods = {"first": RandomAsha, "same": RandomAsha}
    assert 0.5 < compare_methods([QuadraticProblem()], methods, 30, 4)["compute_ratio"]["same"] <= 1
    methods = {"ours": ControllerMethod, "random": RandomAsha}
    assert compare_methods([QuadraticProblem()], methods, 2, 4)["compute_ratio"]["random"] > 2


def test_warm_start_related_run_lowers_the_first_losses():
    problem = QuadraticProblem()
    methods = create_warm_start_methods({"related": {problem: problem}}, 4)
    first_losses = {
        name: next(simulate_search(create_method(problem, 0), problem, 1)).loss - 0.48
        for name, create_method in methods.items()
    }
    assert first_losses["related"] < min(first_losses["ours"], first_losses["unrelated"], 0.1)


def test_lcbench_random_configs_have_a_median_regret_of_one(real_data_directory):
    problems = load_lcbench(real_data_directory / "curves/lcbench.onnx", "even")
    assert len(problems) == 17
    method, look_up_curve = RandomAsha(problems[0], 1), problems[0].create_lookup()
    curves = np.array([look_up_curve(method.start_trial()[1]) for _ in range(300)])
    assert problems[0].compute_regret(np.median(curves[:, -1, 1])) == pytest.approx(1, abs=0.15)
    params = method.start_trial()[1]
    shorter_losses = [point.loss for point in problems[0].shorten().create_lookup()(params)]
    assert shorter_losses[1:] == pytest.approx([point.loss for point in look_up_curve(params)[:3]])
    assert curves[:, 0, 1].mean() > curves[:, -1, 1].mean()


def test_search_benchmark_command_prints_the_compute_ratio_as_json():
    arguments = "search", "--seeds", "1", "--peers", "random", "--json"
    comparison = json.loads(run_command("benchmarks", *arguments).stdout)
    assert 0 < comparison["compute_ratio"]["random"] <= 4
    assert comparison["regret"].keys() == {"ours", "random"}


def test_default_table_has_every_config_of_its_search_file():
    rows, keys = read_table(DEFAULT_TABLE_PATH)
    configs = sample_distinct_configs(load_search(SEARCH_PATH))
    expected = {tuple(config.params[key] for key in keys) for config in configs}
    assert set(rows[keys].itertuples(index=False)) == expected and len(rows) == 4 * len(expected)


def test_record_curves_resumes_and_writes_a_table(tmp_path):
    overrides = ["data={train: synthetic/train, dev: synthetic/dev}", "model.words.vectors=[]"]
    overrides += ["model.chars.encoder=cnn", "model.subwords.encoder=none", "train.fraction=0.05"]
    for trial_count in 1, 2:
        recorded = record_curves(tmp_path / "t.csv", [*overrides, f"budget.trials={trial_count}"])
        assert len(list(recorded)) == 1
    rows, _ = read_table(tmp_path / "t.csv")
    assert list(rows.epochs) == 2 * [0.125, 0.25, 0.5, 1] and np.isfinite(rows.loss).all()
