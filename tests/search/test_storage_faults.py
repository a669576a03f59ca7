"""A storage failure loses at most one trial, or stops the search with no data loss."""

import errno
import shutil

import pytest
from pyarrow import fs

from analysis import ensemble, leaderboard
from analysis.ensembling.evaluation import select_ensemble
from analysis.ensembling.export import export_ensemble
from analysis.run_collection import RunCollection
from benchmarks.fake_search import run_fake_search
from bidaf import Predictor, Run, UserError
from bidaf.errors import StorageError
from bidaf.runs import lease
from bidaf.search import train
from bidaf.search.executors.local import LocalExecutor
from bidaf.storage.directory import Directory
from bidaf.train.trial_runner import TrialRunner
from tests.helpers import (
    CASES,
    SHORT_BUDGET,
    copy_run,
    deliver_result,
    read_best_weights,
    run_local_search,
)

TRIAL_OVERRIDES = {"budget.epochs": 2}


class FaultyFileSystem:
    """A local file system that calls `fault(path)` before each read, to raise or redirect it."""

    def __init__(self, fault):
        self._files, self._fault = fs.LocalFileSystem(), fault

    def __getattr__(self, name):
        return getattr(self._files, name)

    def open_input_file(self, path):
        return self._files.open_input_file(self._fault(path) or path)


def inject_fault(monkeypatch, fault):
    initialize = Directory.__init__

    def initialize_with_fault(self, *arguments, **options):
        initialize(self, *arguments, **options)
        self._files = FaultyFileSystem(fault)

    monkeypatch.setattr(Directory, "__init__", initialize_with_fault)
    monkeypatch.setattr("bidaf.storage.directory._RETRY_DELAYS", (0, 0))


def advance_to_evaluation(controller, runner):
    while not (result := runner.run_interval()).evaluation:
        assert deliver_result(controller, 0, result)
    deliver_result(controller, 0, result)


@pytest.fixture(scope="module")
def interrupted_run(tmp_path_factory):
    def script(controller):
        advance_to_evaluation(controller, TrialRunner(controller.get_next_task()))

    return run_local_search(tmp_path_factory.mktemp("interrupted"), "fast", TRIAL_OVERRIDES, script)


@pytest.mark.parametrize(("failure_count", "is_stopped"), [(1, False), (4, False), (9, True)])
def test_resume_checkpoint_read_errors_lose_no_progress(
    interrupted_run, tmp_path, monkeypatch, failure_count, is_stopped
):
    expected = train(
        "fast", TRIAL_OVERRIDES, out=copy_run(interrupted_run, tmp_path / "expected"), demo=True
    )
    out, failures = copy_run(interrupted_run, tmp_path / "run"), iter(range(failure_count))

    def fail_resume_read(path):
        if path.endswith("resume.safetensors") and next(failures, None) is not None:
            raise OSError(errno.EIO, "injected")

    inject_fault(monkeypatch, fail_resume_read)
    if is_stopped:
        with pytest.raises(StorageError, match=r"Cannot read .*Input/output error"):
            train("fast", TRIAL_OVERRIDES, out=out, demo=True)
        assert (out / "trials/0000/resume.safetensors").exists()
    resumed = train("fast", TRIAL_OVERRIDES, out=out, demo=True)
    assert read_best_weights(resumed) == read_best_weights(expected)
    assert next(failures, None) is None


@pytest.mark.parametrize("is_training", [False, True])
def test_search_moved_run_raises_and_resumes_at_its_new_path(tmp_path, is_training):
    out, moved = tmp_path / "run", tmp_path / "moved"

    def script(controller):
        task = controller.get_next_task()
        runner = TrialRunner(task)
        if is_training:
            advance_to_evaluation(controller, runner)
        out.rename(moved)
        while deliver_result(controller, 0, runner.run_interval()):
            pass
        LocalExecutor().run(controller)

    with pytest.raises(StorageError, match="moved or deleted"):
        run_local_search(out, "fast", TRIAL_OVERRIDES, script)
    assert not out.exists()
    assert train("fast", TRIAL_OVERRIDES, out=moved, demo=True).trials[0].state == "completed"


CORRUPTIONS = {
    "truncated record": lambda run: (run / "trials/0001/trial.json").write_text('{"number": 1, '),
    "deleted trial": lambda run: shutil.rmtree(run / "trials/0001"),
    "empty progress": lambda run: (run / "progress.json").write_text(""),
    "stray file": lambda run: (run / "trials/.DS_Store").touch(),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("section", [{"seeds": 3}, {"space.train.clip.float": [1, 5]}])
def test_resume_corrupt_record_loses_at_most_that_trial(tmp_path, corruption, section):
    overrides = {"budget": {"epochs": 0.05, "trials": 3}} | section
    first_trials = run_local_search(tmp_path, "fast", overrides).trials
    CORRUPTIONS[corruption](tmp_path)
    assert {0, 2} <= {row["trial"] for row in leaderboard(tmp_path)}
    run = run_local_search(tmp_path, "fast", overrides)
    assert run.trials[::2] == first_trials[::2] and run.trials[1].state == "completed"
    assert "seeds" not in section or run.trials[1].params == first_trials[1].params
    assert Predictor(run).ask("Who?", "Ann.").probability > 0


@pytest.mark.parametrize("kind", ["answers", "log-probs", "weights"])
def test_ensemble_corrupt_checkpoint_is_excluded(grid_run, tmp_path, kind):
    run = copy_run(grid_run, tmp_path / "run")
    next(run.glob(f"trials/0001/{kind}-*")).write_bytes(b"corrupt")
    assert set(ensemble(run, tmp_path / "model", method="top").members) == {"0", "2", "3"}


def test_lease_truncated_read_counts_as_active(tmp_path, monkeypatch):
    run = run_fake_search(tmp_path / "run", {"budget.trials": 1}).directory
    active_lease = lease.Lease(run)
    try:
        (tmp_path / "truncated").write_bytes(run.read_bytes("lease.json")[:20])
        inject_fault(
            monkeypatch, lambda path: path.endswith("lease.json") and f"{tmp_path}/truncated"
        )
        assert Run(run.location).is_active
    finally:
        active_lease.release()


def test_export_ensemble_pinned_checkpoint_survives_replacement(interrupted_run, tmp_path):
    out = copy_run(interrupted_run, tmp_path / "run")
    unpinned, pinned = Run(out), RunCollection(out, pin_checkpoints=True)
    (first,) = unpinned.trials[0].curve
    last = train("fast", TRIAL_OVERRIDES, out=out, demo=True).rank_trials()[0][1]
    assert not (out / unpinned.trials[0].get_weights_path(first.step)).exists()
    unpinned.pin_checkpoints()
    assert unpinned.has_weights(unpinned.trials[0], unpinned.rank_trials()[0][1].step)
    export_ensemble(select_ensemble(pinned), tmp_path / "model")
    assert Predictor(tmp_path / "model").manifest.members[0].f1 == first.f1 != last.f1


def test_resume_accepts_identical_files_at_new_paths(grid_run, tmp_path):
    def make_overrides(directory):
        subwords = {"encoder": "cnn", "method": "morphemes", "pretrained": f"{directory}/glove.txt"}
        return SHORT_BUDGET | {
            "data": {"train": str(CASES / "train.json"), "dev": str(CASES / "dev.json")},
            "vectors.glove": f"{directory}/glove.txt",
            "model.subwords": subwords | {"file": f"{directory}/pieces.txt"},
            "variants.default": {},
            "variants.tuned": {"train.init_from": f"{directory}/model"},
        }

    copy_run(grid_run, tmp_path / "old/model")
    shutil.copy(CASES / "glove.txt", tmp_path / "old")
    (tmp_path / "old/pieces.txt").write_text("the\nbuilt\n")
    out = tmp_path / "run"
    first = run_local_search(
        out, "fast", make_overrides(tmp_path / "old") | {"seeds": 1}, demo=False
    ).trials
    new_directory = (tmp_path / "old").rename(tmp_path / "new")
    extended = run_local_search(
        out, "fast", make_overrides(new_directory) | {"seeds": 2}, demo=False
    )
    assert extended.trials[:2] == first and len(extended.rank_trials()) == 4
    (new_directory / "pieces.txt").write_text("the\n")
    with pytest.raises(UserError, match=r"subwords\.file: was"):
        run_local_search(out, "fast", make_overrides(new_directory) | {"seeds": 2}, demo=False)


def test_resume_with_lower_keep_weights_deletes_nothing(tmp_path, capsys):
    overrides = SHORT_BUDGET | {"seeds": 3}
    file_sizes = run_local_search(tmp_path, "fast", overrides).file_sizes
    resumed = run_local_search(tmp_path, "fast", overrides | {"keep_weights": 1})
    assert resumed.file_sizes == file_sizes
    assert f"prune {tmp_path} --keep 1" in capsys.readouterr().err
