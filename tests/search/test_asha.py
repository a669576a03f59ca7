import random
import time
from math import inf

import pytest

from benchmarks.fake_search import FakeTrialRunner, run_fake_search
from bidaf.runs.reader import Run
from bidaf.runs.schema import Trial, TrialResult
from bidaf.runs.search_config import SearchConfig
from bidaf.search.estimation import estimate_remaining_seconds
from bidaf.search.executors.local import LocalExecutor
from bidaf.search.schedulers import Decision
from bidaf.search.schedulers.asha import AshaScheduler, rank_rung_scores
from bidaf.search.state import SearchState
from bidaf.train.trainer import Trainer
from tests.helpers import deliver_result, read_best_weights, run_local_search
from tests.search.helpers import make_evaluation, run_fake_task, run_next_task, run_scripted_search


def report_first_rung(controller, nll, seconds=0):
    """Report `nll` at the next trial's first rung. Return its number and whether it continues."""
    number = controller.get_next_task().trial.number
    result = TrialResult(epochs=1, evaluation=make_evaluation(nll), seconds=seconds)
    return number, deliver_result(controller, number, result)


def test_asha_default_metric_stops_trials_that_always_predict_no_answer():
    scores = (5.76, 52.1), (4.07, 48.2), (5.70, 52.1)
    trials = [
        Trial(number=0, params={}, settings={}, assets={}, curve=[make_evaluation(*pair)])
        for pair in scores
    ]
    config = SearchConfig(name="any", asha={"pause": False})
    scheduler = AshaScheduler(None, SearchState(config, trials=trials))
    decisions = [scheduler.on_trial_result(trial, None) for trial in trials]
    assert decisions == [Decision.STOP, Decision.CONTINUE, Decision.STOP]


@pytest.mark.parametrize(("epochs", "state"), [(1.2, "stopped"), (4, "stopped"), (4.1, "running")])
def test_asha_outranked_trial_stops_unless_past_max_stop_fraction(tmp_path, epochs, state):
    def script(controller):
        first, second = (controller.get_next_task().trial.number for _ in range(2))
        assert deliver_result(
            controller, first, TrialResult(epochs=1, evaluation=make_evaluation(5))
        )
        assert deliver_result(controller, first, TrialResult(epochs=1.1))
        assert deliver_result(
            controller, second, TrialResult(epochs=1, evaluation=make_evaluation(4))
        )
        assert deliver_result(controller, first, TrialResult(epochs=epochs)) == (state == "running")

    run = run_scripted_search(tmp_path, {"budget.epochs": 6, "asha.pause": False}, script)
    assert [trial.state for trial in run.trials] == [state, "running"]


def test_rank_rung_scores_depends_on_scores_and_not_on_start_order():
    trials = {
        "failed": [],
        "completed with the worst scores": [(0, -9), (1, -8), (inf, 50)],
        "stopped": [(0, -6)],
        "promoted and running": [(0, -4)],
        "promoted, then stopped": [(0, -5), (1, -4)],
        "best at both rungs": [(0, -3), (1, -2), (inf, 60)],
        "low rung scores, best final score": [(0, -7), (1, -5), (inf, 70)],
        "low rung scores, second-best final score": [(0, -8), (1, -6), (inf, 65)],
    }
    rank_keys = rank_rung_scores(trials, 2)
    expected = [*trials]
    expected[-2:] = reversed(expected[-2:])
    assert sorted(rank_keys, key=rank_keys.get) == expected


def test_asha_pauses_early_trials_and_resumes_the_best_first(tmp_path):
    def list_paused_trials(controller):
        controller.poll()
        run = Run(tmp_path)
        return [trial.number for trial in run.trials if run.get_trial_status(trial) == "paused"]

    def script(controller):
        losses = 5, 3, 6, 2, 7, 8, 9, 9.5, 1
        assert [report_first_rung(controller, nll)[1] for nll in losses] == [False] * 8 + [True]
        assert list_paused_trials(controller) == [
            0,
            1,
            3,
        ]  # Trial 0 has just dropped out of the best 3.
        assert [controller.get_next_task().trial.number for _ in range(2)] == [3, 1]
        assert report_first_rung(controller, 4) == (
            9,
            False,
        )  # Rank 4 of 10 is within ceil(10 / 3) only.
        assert list_paused_trials(controller) == [9]
        assert report_first_rung(controller, 0.5) == (10, True)
        assert controller.get_next_task().trial.number == 11 and not list_paused_trials(controller)
        assert controller.state.trials[9].state == "stopped"

    run_scripted_search(tmp_path, {"sampler": "random", "budget.trials": 20}, script)


def test_asha_late_stage_waits_for_results_and_takes_a_share_of_the_workers(tmp_path):
    def report_second_rung(controller, number, nll):
        evaluation = make_evaluation(nll, rung=1).model_copy(update={"epochs": 2})
        return deliver_result(controller, number, TrialResult(epochs=2, evaluation=evaluation))

    def script(controller):
        for nll in *range(9, 3, -1), 3, 2, 1:
            report_first_rung(controller, nll)
        assert [controller.get_next_task().trial.number for _ in range(2)] == [7, 6]
        assert not report_second_rung(controller, 8, 5)  # The first rung has 9 of 18 results.
        for _ in range(9):
            report_first_rung(controller, 9.5)
        assert controller.get_next_task().trial.number == 8
        assert deliver_result(controller, 8, TrialResult(epochs=2.1))
        # Trial 7 now leads, but only one worker may be past the second rung.
        assert not report_second_rung(controller, 7, 4)
        assert deliver_result(controller, 8, TrialResult(epochs=2.2))

    overrides = {"sampler": "random", "budget.trials": 200, "asha.finalists": 1}
    run_scripted_search(tmp_path, overrides, script)


@pytest.mark.parametrize(
    ("overrides", "continues"),
    [
        ({"budget.hours": 3.1}, False),
        ({"budget.hours": 2.9}, True),
        ({"budget.trials": 1}, True),
        ({"asha.pause": False}, True),
    ],
    ids=str,
)
def test_asha_pauses_only_with_pending_trials_and_time_budget(tmp_path, overrides, continues):
    def script(controller):
        assert report_first_rung(controller, 5, seconds=600) == (
            0,
            continues,
        )  # All 6 epochs take 1 hour.

    run_scripted_search(tmp_path, overrides, script)


@pytest.mark.parametrize("min_completed", [1, 2, 3])
def test_asha_small_search_completes_min_completed_trials(tmp_path, min_completed):
    overrides = {"sampler": "random", "budget.trials": 8, "asha.finalists": min_completed}
    trials = run_fake_search(tmp_path, overrides).trials
    ranked = sorted(trials, key=lambda trial: trial.curve[0].nll)
    completed = [trial for trial in trials if trial.state == "completed"]
    assert len(completed) == min_completed and all(trial in ranked[:3] for trial in completed)


@pytest.mark.parametrize(
    ("overrides", "state"),
    [({}, "running"), ({"budget.hours": 2.9}, "stopped"), ({"asha.pause": False}, "stopped")],
    ids=str,
)
def test_asha_retains_next_best_trial_only_if_it_can_pause(tmp_path, overrides, state):
    def script(controller):
        report_first_rung(controller, 5, seconds=600)
        assert report_first_rung(controller, 6, seconds=600) == (1, False)
        assert controller.state.trials[1].state == state

    run_scripted_search(tmp_path, overrides, script)


@pytest.mark.parametrize("seed", range(6))
def test_asha_any_worker_count_leaves_no_trial_paused(tmp_path, seed):
    rng, worker_count = random.Random(seed), 1 + seed

    def run_in_random_order(controller):
        runners = {}
        while not controller.is_finished:
            while len(runners) < worker_count and (task := controller.get_next_task()):
                runners[task.trial.number] = FakeTrialRunner(task)
            if not runners:
                assert controller.is_finished
            elif not deliver_result(
                controller, number := rng.choice([*runners]), runners[number].run_interval()
            ):
                del runners[number]

    overrides = {"sampler": "random", "seed": seed, "budget.trials": 20}
    overrides["asha.reduction"] = rng.choice([1.5, 2, 3, 4])
    if seed % 2:  # The space has fewer configs than budget.trials.
        overrides |= {
            "train.lr": 0.01,
            "model.dropout": 0.1,
            "model.hidden": 8,
            "model.chars.dim": 8,
        }
    run = run_scripted_search(tmp_path, overrides, run_in_random_order)
    assert {trial.state for trial in run.trials} == {"completed", "stopped"}
    assert len(run.trials) == (4 if seed % 2 else 20)
    assert sum(trial.state == "completed" for trial in run.trials) >= 3
    for trial in run.trials:
        rungs = [e.rung for e in trial.curve if e.rung is not None]
        assert rungs == list(range(len(rungs)))


@pytest.mark.parametrize("seed", range(3))
def test_estimate_remaining_seconds_includes_paused_trials(tmp_path, seed):
    estimated_totals = []

    def script(controller):
        while task := controller.get_next_task():
            run_fake_task(controller, task)
            # Each epoch counts as one second.
            elapsed_seconds = sum(trial.curve[-1].epochs for trial in controller.state.trials)
            controller.state.previous_seconds = elapsed_seconds
            controller.state.start_time = time.monotonic()
            remaining_seconds = estimate_remaining_seconds(controller.state)
            estimated_totals.append(elapsed_seconds + remaining_seconds)

    run = run_scripted_search(
        tmp_path, {"sampler": "random", "seed": seed, "budget.trials": 12}, script
    )
    total = sum(trial.curve[-1].epochs for trial in run.trials)
    assert min(estimated_totals) > 0.9 * total and estimated_totals[-1] == pytest.approx(
        total, rel=0.1
    )


def test_asha_repeatedly_interrupted_search_makes_the_same_decisions(tmp_path):
    overrides = {"budget.trials": 12}
    uninterrupted = run_scripted_search(
        tmp_path / "uninterrupted", overrides, LocalExecutor(FakeTrialRunner).run
    )
    for _ in range(24):
        resumed = run_scripted_search(tmp_path / "resumed", overrides, run_next_task)
    assert [(t.params, t.state, t.curve) for t in resumed.trials] == [
        (t.params, t.state, t.curve) for t in uninterrupted.trials
    ]


def test_asha_search_without_pausing_resumes_with_pausing(tmp_path):
    run_fake_search(tmp_path, {"budget.trials": 2, "asha.pause": False, "asha.finalists": 1})
    assert len(run_fake_search(tmp_path, {"budget.trials": 4}).trials) == 4


def test_asha_pause_repeats_no_step_and_changes_no_weight(tmp_path, monkeypatch):
    steps, train_step = [], Trainer.train_step
    monkeypatch.setattr(Trainer, "train_step", lambda self: (steps.append(1), train_step(self)))
    overrides = {"base": "fast", "budget": {"trials": 2, "epochs": 0.3}, "sampler": "random"}
    overrides |= {
        "asha": {"first_rung": 0.15, "least_steps": 1, "finalists": 1},
        "space.train.lr_scale.choice": [1, 1e-6],
    }
    overrides["start_from"] = [{"train.lr_scale": 1}]
    paused = run_local_search(tmp_path / "paused", "fast", overrides)
    assert [trial.state for trial in paused.trials] == ["completed", "stopped"]
    assert paused.trials[0].curve[-1].search_seconds > paused.trials[1].curve[-1].search_seconds
    assert len(steps) == sum(trial.curve[-1].step for trial in paused.trials)
    unpaused = run_local_search(tmp_path / "unpaused", "fast", overrides | {"asha.pause": False})
    assert read_best_weights(paused) == read_best_weights(unpaused)
