"""`add` and `stop`, on running and on stopped searches."""

import contextlib
import itertools

import pytest

from benchmarks.fake_search import FakeTrialRunner, run_fake_search
from bidaf import Run, UserError
from bidaf.cli import search_commands
from bidaf.runs.schema import TrialResult
from bidaf.search import add_trial, stop_trial
from bidaf.search import controller as controller_module
from bidaf.search.executors.local import LocalExecutor
from bidaf.storage.directory import Directory
from tests.helpers import copy_run, deliver_result
from tests.search.helpers import run_next_task, run_scripted_search

OVERRIDES = {"sampler": "random", "budget.trials": 5, "train.optimizer": "muon"}


@pytest.fixture(scope="module")
def interrupted_run(tmp_path_factory):
    """Return a run in which trials 0 and 1 have one evaluation each, and are unfinished."""

    def script(controller):
        for task in [controller.get_next_task() for _ in range(2)]:
            deliver_result(controller, task.trial.number, FakeTrialRunner(task).run_interval())

    return run_scripted_search(tmp_path_factory.mktemp("interrupted"), OVERRIDES, script)


@pytest.fixture
def run_directory(interrupted_run, tmp_path):
    return copy_run(interrupted_run, tmp_path / "run")


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_add_trial_stopped_search_runs_them_first_and_beyond_the_budget(
    run_directory, capsys, scheme
):
    location = f"{scheme}{run_directory}"
    for dropout in 0.9, 0.7, 0.8:
        params = add_trial(location, [f"model.dropout={dropout}", "train.clip=1"])
    search_commands.status(location)
    output = capsys.readouterr().out
    assert "2/8 trials (2 paused), 3 queued" in output and "dropout=0.7" in output
    started = run_scripted_search(location, OVERRIDES, run_next_task).trials
    assert [len(trial.curve) for trial in started[:2]] == [1, 1] and started[2].is_added
    run = run_fake_search(location, OVERRIDES)
    assert [t.params["model.dropout"] for t in run.trials if t.is_added] == [0.9, 0.7, 0.8]
    assert len(run.trials) == 8 and run.trials[4].params == params and params["train.clip"] == 1
    assert run_fake_search(location, OVERRIDES).trials == run.trials


def test_add_and_stop_running_search_apply_at_its_next_poll(run_directory, monkeypatch):
    monkeypatch.setattr(controller_module, "_REQUEST_INTERVAL_SECONDS", 0)

    def script(controller):
        add_trial(run_directory, {"model.hidden": 7})
        controller.poll()
        trial = controller.get_next_task().trial
        assert (trial.number, trial.settings["model.hidden"]) == (2, 7)
        assert deliver_result(controller, 2, TrialResult())
        assert stop_trial(run_directory, 2) == stop_trial(run_directory, 0) == "stopped"
        controller.poll()
        assert not deliver_result(controller, 2, TrialResult())
        LocalExecutor(FakeTrialRunner).run(controller)

    trials = run_scripted_search(run_directory, OVERRIDES, script).trials
    assert [(t.state, len(t.curve)) for t in trials[:3:2]] == [("stopped", 1), ("stopped", 0)]
    assert len(trials) == 6 and not list(run_directory.glob("requests/stop-*"))


def test_stop_trial_stopped_search_shows_at_once_and_never_resumes(run_directory):
    checkpoint = run_directory / "trials/0001/resume.safetensors"
    checkpoint.touch()
    assert stop_trial(run_directory, 1) == stop_trial(run_directory, 1) == "stopped"
    assert [trial.state for trial in Run(run_directory).trials] == ["running", "stopped"]
    run = run_fake_search(run_directory, OVERRIDES)
    assert (run.trials[1].state, len(run.trials[1].curve)) == ("stopped", 1)
    assert not checkpoint.exists()
    assert stop_trial(run_directory, run.rank_trials()[0][0].number) == "completed"
    with pytest.raises(UserError, match=r"no trial 9\. The last is 4"):
        stop_trial(run_directory, 9)


def test_add_trial_from_a_trial_changes_only_overridden_keys_and_prepares_their_data(run_directory):
    add_trial(run_directory, {"model.subwords.vocab_size": 60}, trial=1)
    run = run_fake_search(run_directory, OVERRIDES)
    original, added = run.trials[1:3]
    assert added.settings == original.settings | {"model.subwords.vocab_size": 60}
    assert added.params == original.params | {"model.subwords.vocab_size": 60}
    assert run.assets.find(added.assets["subwords"])
    assert added.parameter_count < original.parameter_count


def test_add_trial_grid_still_runs_every_point(tmp_path):
    grid = {"space": None, "train.lr": 0.01, "grid.train.clip": [1, 2, 3]}
    run_scripted_search(tmp_path, grid, run_next_task)
    add_trial(tmp_path, {"train.clip": 9})
    trials = run_fake_search(tmp_path, grid).trials
    assert [trial.params for trial in trials] == [{"train.clip": clip} for clip in (1, 9, 2, 3)]


@pytest.mark.parametrize(
    ("overrides", "trial", "message"),
    [
        (["model.dropuot=0.1"], None, "Did you mean model.dropout"),
        (["model.dropout=2"], None, "less than 1"),
        (["budget.epochs=9"], None, "applies to the whole search"),
        (["model.chars.encoder=none", "model.chars.dim=9"], None, "dim: it has no effect"),
        (["model.words.vectors=[unknown]"], None, "not named under `vectors`"),
        (["model.chars.encoder=none", "model.subwords.encoder=none"], None, "no embedding"),
        (["train.optimizer=adadelta"], 0, "would inherit train.lr"),
        ([], 1, "Trial 1 has this config"),
        ([], 7, "has no trial 7"),
    ],
)
def test_add_trial_bad_input_raises_and_queues_nothing(interrupted_run, overrides, trial, message):
    with pytest.raises(UserError, match=message):
        add_trial(interrupted_run, overrides, trial=trial)
    assert not interrupted_run.directory.exists("requests")


def test_add_trial_corrupt_request_is_skipped_until_it_is_repeated(run_directory, capsys):
    add_trial(run_directory, {"model.hidden": 7})
    next(run_directory.glob("requests/add-*")).write_text("{")
    assert len(run_fake_search(run_directory, OVERRIDES).trials) == 5
    assert capsys.readouterr().err.count("Add that config again") == 1
    add_trial(run_directory, {"model.hidden": 7})
    assert len(run_fake_search(run_directory, OVERRIDES).trials) == 6


class Kill(BaseException):
    pass


@contextlib.contextmanager
def kill_after_changes(change_count):
    """Make every write and deletion after the first `change_count` raise, as if after a SIGKILL."""
    indices = itertools.count()

    def wrap_method(method):
        def call_or_raise(directory, name, *arguments):
            if name != "lease.json" and next(indices) >= change_count:
                raise Kill
            return method(directory, name, *arguments)

        return call_or_raise

    with pytest.MonkeyPatch.context() as patch:
        for name in "write_bytes", "delete_file":
            patch.setattr(Directory, name, wrap_method(getattr(Directory, name)))
        yield


def test_steering_killed_before_any_write_loses_and_repeats_nothing(interrupted_run, tmp_path):
    overrides = OVERRIDES | {"budget.trials": 3, "space.train.clip.float": [1, 9]}
    overrides |= {"callbacks": dict.fromkeys(["tensorboard", "parquet", "optuna_journal"], False)}

    def run_commands(directory):
        if not any(trial.is_added for trial in Run(directory).trials):
            add_trial(directory, {"model.hidden": 7})
        stop_trial(directory, 0)
        run = run_fake_search(directory, overrides)
        outcomes = [(t.params, t.state, [e.nll for e in t.curve]) for t in run.trials]
        return outcomes, [revision.changes for revision in run.manifest.revisions]

    expected = run_commands(copy_run(interrupted_run, tmp_path / "expected"))
    # These changes reach past the requests, the revision, the stop and the added trial's start.
    for change_count in range(10):
        directory = copy_run(interrupted_run, tmp_path / str(change_count))
        with pytest.raises(Kill), kill_after_changes(change_count):
            run_commands(directory)
        was_started = any(trial.is_added for trial in Run(directory).trials)
        assert run_commands(directory) == expected
    assert was_started
