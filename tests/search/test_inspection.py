"""Looking inside a search: a trial's output, the status table, and other tools' viewers."""

import io
import json
import os
import subprocess
import sys

import pytest
from optuna.trial import TrialState
from rich.console import Console

from benchmarks.fake_search import FAKE_SEARCH_PATH, FakeTrialRunner, run_fake_search
from bidaf import UserError
from bidaf.cli import search_commands
from bidaf.errors import NoEvaluatedTrialError
from bidaf.formatting import format_params
from bidaf.model.recurrent import GRUPair
from bidaf.model.settings import CELLS
from bidaf.runs.schema import StepMetrics, TrialResult
from bidaf.search import load_search, read_logs, train
from bidaf.search.callbacks import optuna_journal, tensorboard
from bidaf.search.state import SearchState
from bidaf.search.status import build_trial_tables
from bidaf.storage.directory import Directory
from bidaf.train.output_capture import MAX_LOG_BYTES, TrialLog
from tests.helpers import deliver_result, load_journal_study, open_viewer, wait_until
from tests.search.helpers import run_fake_task, run_next_task, run_scripted_search

RANDOM = {"sampler": "random"}


class FailingCell(GRUPair):
    def forward(self, x, layout):
        if self.training:
            print("from print")
            os.write(1, b"from native code \xff\x1b[2J\n")
            subprocess.run(["sh", "-c", "echo from a subprocess >&2"], check=True)
        raise RuntimeError("injected")


def test_logs_failed_plugin_has_its_output_and_traceback(tmp_path, monkeypatch, capfd):
    monkeypatch.setitem(CELLS, "failing", FailingCell)
    hint = f"bidaf.search logs {tmp_path} --trial 0"
    with pytest.raises(NoEvaluatedTrialError, match=hint):
        train("fast", {"model.encoder.cell": "failing"}, out=tmp_path, demo=True)
    terminal_output = capfd.readouterr().err
    assert hint in terminal_output and "from print" in terminal_output
    search_commands.logs(str(tmp_path), trial=0)
    lines = capfd.readouterr().out.splitlines()
    assert lines[:3] == ["from print", "from native code \ufffd\ufffd[2J", "from a subprocess"]
    assert lines[3].startswith("Traceback") and lines[-1] == "RuntimeError: injected"
    search_commands.status(str(tmp_path))
    assert hint in capfd.readouterr().out
    with pytest.raises(UserError, match="has no trial 1"):
        read_logs(tmp_path, 1)


def test_trial_log_is_stored_while_the_trial_blocks_and_is_bounded_across_workers(tmp_path, capfd):
    path = tmp_path / "output.log"
    with TrialLog(Directory(tmp_path), path.name).capture_output():
        print("first worker")
        wait_until(path.exists)
    with TrialLog(Directory(tmp_path), path.name).capture_output():
        print("second worker", end="")
    assert path.read_text() == "first worker\nsecond worker"
    with TrialLog(Directory(tmp_path), path.name).capture_output():
        print("x" * 2 * MAX_LOG_BYTES, "end")
    assert path.read_text() == f"[Earlier output is omitted.]\n{'x' * (MAX_LOG_BYTES - 5)} end\n"


def test_status_trained_run_shows_speed_memory_and_device(grid_run, capsys):
    search_commands.status(str(grid_run.directory))
    _, header, _, row, *others = capsys.readouterr().out.splitlines()
    trial = grid_run.rank_trials()[0][0]
    speed, memory, unit, device = row[header.index("examples/s") :].split()[:4]
    assert speed == f"{trial.curve[-1].examples / trial.training_seconds:,.0f}"
    assert device == "CPU:1" and 50 < float(memory) * {"MB": 1, "GB": 1000}[unit] < 50_000
    assert "not shown" not in "".join(others)


def test_status_running_search_shows_unrecorded_usage_and_omitted_rows(tmp_path, capsys):
    def script(controller):
        run_next_task(controller)
        number, *_ = [controller.get_next_task().trial.number for _ in range(20)]
        usage = {"examples": 3000, "training_seconds": 2, "memory_bytes": 2.5e9}
        deliver_result(controller, number, TrialResult(**usage, device="NVIDIA H100"))
        controller.poll()
        search_commands.status(str(tmp_path))

    run_scripted_search(tmp_path, RANDOM | {"scheduler": "fifo"}, script)
    output = capsys.readouterr().out
    assert "1,500 2.5 GB H100" in " ".join(output.split())
    assert "4 trial(s) are not shown, 4 of them unfinished" in output


@pytest.mark.parametrize("width", [80, 120, 200])
def test_trial_tables_on_a_terminal_split_no_value(grid_run, width):
    console = Console(width=width, file=io.StringIO())
    console.print(*build_trial_tables(grid_run, SearchState.from_run(grid_run), width))
    words = console.file.getvalue().split()
    for trial, best in grid_run.rank_trials():
        expected = "completed", "CPU:1", f"{best.f1:.2f}", *format_params(trial.params).split()
        assert set(expected) <= set(words)


def make_steps_result(*example_counts):
    steps = (StepMetrics(examples=n, loss=n / 2, lr=0.5, gradient_norm=1) for n in example_counts)
    return TrialResult(steps=tuple(steps))


def test_tensorboard_follows_a_running_search_and_shows_hparams(tmp_path, monkeypatch):
    monkeypatch.setattr(tensorboard, "_MIN_BUFFER_SECONDS", 0)

    def script(controller):
        task = controller.get_next_task()
        with open_viewer(
            "tensorboard", f"--logdir={tmp_path}/trials", "--reload_interval=1"
        ) as get:
            for count in 1, 2:
                deliver_result(controller, 0, make_steps_result(10 * count))
                controller.poll()
                url_path = "data/plugin/scalars/scalars?run=0000&tag=train/loss"
                wait_until(lambda: len(get(url_path) or []) == count)  # noqa: B023
            assert [point[1:] for point in get(url_path)] == [[10, 5], [20, 10]]
            run_fake_task(controller, task)
            query = {"sliceSize": 9, "allowedStatuses": ["STATUS_UNKNOWN"]}

            def find_session_group():
                groups = get("data/plugin/hparams/session_groups", query)["sessionGroups"]
                return next((g for g in groups if "dev/f1" in json.dumps(g["metricValues"])), None)

            assert wait_until(find_session_group)["hparams"] == task.trial.params

    run_scripted_search(tmp_path, RANDOM, script)


def test_optuna_dashboard_follows_a_search_across_a_resume(tmp_path, monkeypatch):
    monkeypatch.setattr(optuna_journal, "_MIN_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(optuna_journal, "_MAX_TIME_FRACTION", float("inf"))
    overrides = RANDOM | {"scheduler": "fifo", "budget.trials": 3}
    run_scripted_search(tmp_path, overrides, run_next_task)

    def wait_for_states(*states):
        wait_until(lambda: tuple(t["state"] for t in get("api/studies/0")["trials"]) == states)

    def script(controller):
        task = controller.get_next_task()
        controller.poll()
        wait_for_states("Complete", "Running")
        run_fake_task(controller, task)
        controller.poll()
        wait_for_states("Complete", "Complete")

    with open_viewer("optuna-dashboard", tmp_path / "optuna.log") as get:
        wait_for_states("Complete")
        run_scripted_search(tmp_path, overrides, script)


def test_optuna_journal_only_grows_and_retains_what_a_viewer_appends(tmp_path):
    path = tmp_path / "optuna.log"
    study = load_journal_study(run_scripted_search(tmp_path, RANDOM, run_next_task))
    study.set_user_attr("note", "mine")
    content = path.read_bytes()
    run = run_fake_search(tmp_path, RANDOM | {"budget.trials": 4})
    assert path.read_bytes().startswith(content) and study.user_attrs == {"note": "mine"}
    for trial, stored in zip(run.trials, study.trials, strict=True):
        assert (stored.state == TrialState.COMPLETE) == (trial.state == "completed")
        assert len(stored.intermediate_values) == sum(e.rung is not None for e in trial.curve)
    content = path.read_bytes()
    (tmp_path / "trials/0001/trial.json").unlink()
    run = run_fake_search(tmp_path, RANDOM | {"budget.trials": 4, "space.train.clip.int": [1, 9]})
    assert path.read_bytes().startswith(content)
    assert [t.params for t in load_journal_study(run).trials] == [t.params for t in run.trials]


def test_mlflow_local_store_has_one_run_per_trial_across_a_resume(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    overrides = RANDOM | {"budget.trials": 5, "callbacks.mlflow.tracking_uri": uri}

    def script(controller):
        task = controller.get_next_task()
        deliver_result(controller, 0, make_steps_result(10, 20))
        deliver_result(controller, 0, FakeTrialRunner(task).run_interval())

    run_scripted_search(tmp_path / "run", overrides, script)
    from mlflow import MlflowClient  # After the callback, which turns telemetry off.

    client = MlflowClient(uri)
    experiment_ids = [client.get_experiment_by_name("run").experiment_id]
    (unfinished,) = client.search_runs(experiment_ids)
    assert unfinished.info.status == "SCHEDULED"
    losses = client.get_metric_history(unfinished.info.run_id, "train/loss")
    assert [(metric.step, metric.value) for metric in losses] == [(10, 5), (20, 10)]
    run = run_fake_search(tmp_path / "run", overrides)
    logged_runs = sorted(client.search_runs(experiment_ids), key=lambda r: r.info.run_name)
    for trial, logged in zip(run.trials, logged_runs, strict=True):
        assert logged.info.status == {"completed": "FINISHED", "stopped": "KILLED"}[trial.state]
        assert logged.data.params["train.lr"] == str(trial.params["train.lr"])
        assert logged.data.metrics["parameter_count"] == trial.parameter_count
        assert logged.data.metrics["best/dev/f1"] == trial.get_best_evaluation("f1").f1
        history = client.get_metric_history(logged.info.run_id, "dev/nll")
        assert [metric.value for metric in history] == [e.nll for e in trial.curve]
    assert "failed" not in capsys.readouterr().err


def test_mlflow_unusable_store_is_logged_and_does_not_harm_the_run(tmp_path, capsys):
    run = run_fake_search(tmp_path, {"budget.trials": 2, "callbacks.mlflow.tracking_uri": "no://x"})
    assert len(run.rank_trials()) == 2 and "The callback mlflow failed" in capsys.readouterr().err


def test_mlflow_settings_password_or_missing_package_raises(monkeypatch):
    with pytest.raises(UserError, match="MLFLOW_TRACKING_URI") as error:
        load_search(FAKE_SEARCH_PATH, ["callbacks.mlflow.tracking_uri=mysql://me:secret@host/db"])
    assert "secret" not in str(error.value)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(UserError, match="needs MLflow"):
        load_search(FAKE_SEARCH_PATH, ["callbacks.mlflow=true"])
    assert load_search(FAKE_SEARCH_PATH, ["callbacks.mlflow=false"]).callbacks == {"mlflow": None}
