import pytest

from bidaf.search import check
from bidaf.search.config.loader import load_search
from bidaf.search.schedulers import create_scheduler
from bidaf.search.state import SearchState
from bidaf.storage.directory import Directory
from bidaf.train.trial_runner import TrialRunner
from tests.helpers import deliver_result, run_command, run_local_search

# Every trial of a search has the same model size, so `check` has no sampling error.
ASHA_OVERRIDES = {
    "budget": {"trials": 4, "epochs": 0.06},
    "asha": {"first_rung": 0.03, "least_steps": 1, "finalists": 2},
    "sampler": "random",
    "space.train.lr_scale.float": [0.1, 1],
}
GRID_OVERRIDES = {"budget.epochs": 0.08, "train.eval_every": 0.04, "seeds": 4}


@pytest.mark.parametrize(
    ("overrides", "concurrency"),
    [(ASHA_OVERRIDES, 1), (GRID_OVERRIDES, 2), (GRID_OVERRIDES | {"keep_weights": 1}, 1)],
    ids=["paused", "concurrent", "pruned"],
)
def test_check_disk_estimate_matches_the_peak_size(tmp_path, monkeypatch, overrides, concurrency):
    monkeypatch.setattr("bidaf.train.evaluator.MIN_EVALUATION_INTERVAL_STEPS", 1)
    sizes = []

    def run_round_robin(controller):
        runners = {}
        while True:
            while len(runners) < concurrency and (task := controller.get_next_task()):
                runners[task.trial.number] = TrialRunner(task)
            if not runners:
                return
            results = {number: runner.run_interval() for number, runner in runners.items()}
            sizes.append(sum(Directory(tmp_path).list_file_sizes().values()))
            for number, result in results.items():
                if not deliver_result(controller, number, result):
                    runners.pop(number).close()

    # At this size the checkpoints dominate. The bytes per question are calibrated on SQuAD.
    overrides = overrides | {
        "model.hidden": 48,
        "base": "fast",
        "resources.concurrency": concurrency,
    }
    run_local_search(tmp_path, "fast", overrides, run_round_robin)
    estimate = check("fast", overrides, demo=True)
    assert estimate.disk_bytes == pytest.approx(max(sizes), rel=0.1)


def test_check_reports_the_rungs_of_the_search(asha_run):
    estimate = check("embeddings", {"budget.trials": 9, "budget.epochs": 3}, demo=True)
    assert estimate.rungs == asha_run.manifest.rungs and estimate.seconds > 0


def test_check_estimates_squad_without_downloading(tmp_path):
    output = run_command(
        "bidaf.search", "check", "quick", env={"BIDAF_CACHE": str(tmp_path)}
    ).stdout
    assert "130,319 questions" in output and not (tmp_path / "downloads").exists()


def test_estimate_remaining_epochs_new_search_matches_the_expected_promotions():
    def estimate_epochs(trial_count, rungs, epochs, **asha):
        overrides = {"budget": {"trials": trial_count, "epochs": epochs}, "asha.pause": True}
        search = load_search("quick", overrides | {f"asha.{k}": v for k, v in asha.items()})
        return create_scheduler(SearchState(search, rungs)).estimate_remaining_epochs()

    assert estimate_epochs(5, [], 2) == estimate_epochs(5, [], 2, enabled=False) == 10
    assert estimate_epochs(3, [1], 3) == 9
    assert estimate_epochs(1, [1], 3) == 3
    assert estimate_epochs(3, [1], 3, pause=False) == pytest.approx(3 + 2 * (1 + 1 / 2 + 1 / 3))
