from types import SimpleNamespace

import pytest

from bidaf.runs.schema import Evaluation, Trial
from bidaf.storage.directory import Directory
from bidaf.train.checkpointer import Checkpointer
from bidaf.train.task import TrialTask
from tests.helpers import build_trainer, train_steps


@pytest.fixture(scope="module")
def trainer(preprocessor):
    return train_steps(build_trainer(preprocessor), 2)


@pytest.fixture
def trial():
    return Trial(number=0, params={}, settings={}, assets={})


def create_checkpointer(path, trial):
    task = TrialTask(
        run=str(path), trial=trial, epochs=1, rungs=[], objective="nll", checkpoint_seconds=60
    )
    return Checkpointer(Directory(path), task)


def make_evaluation(step, nll, snapshot=False):
    metrics = dict.fromkeys(["train_nll", "f1", "em", "avna", "tuned_f1"], 0)
    return Evaluation(step=step, examples=0, epochs=0, nll=nll, snapshot=snapshot, **metrics)


def test_save_if_due_saves_only_after_the_interval(trainer, trial, tmp_path, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("bidaf.train.checkpointer.time", clock)
    checkpointer = create_checkpointer(tmp_path, trial)
    clock.monotonic = lambda: 59
    checkpointer.save_if_due(trainer)
    assert checkpointer.read_resume_state() is None
    clock.monotonic = lambda: 60
    checkpointer.save_if_due(trainer)
    assert checkpointer.read_resume_state()["counters"][0] == trainer.step


@pytest.mark.parametrize(
    ("nll", "is_snapshot", "state", "expected_prefixes"),
    [
        (1, False, "running", {"answers", "log-probs", "weights", "resume"}),
        (9, False, "running", {"resume"}),
        (9, True, "completed", {"answers", "log-probs", "weights"}),
        (9, False, "completed", set()),
    ],
)
def test_save_evaluation_writes_only_retained_files(
    trainer, trial, tmp_path, nll, is_snapshot, state, expected_prefixes
):
    trial.curve, trial.state = [make_evaluation(1, 5), make_evaluation(2, nll, is_snapshot)], state
    checkpointer = create_checkpointer(tmp_path, trial)
    checkpointer.save_evaluation(trainer, trial, trainer.predict_dev_log_probs())
    paths = tmp_path.glob(f"{trial.directory}/*")
    assert {path.stem.removesuffix("-2") for path in paths} == expected_prefixes


@pytest.mark.parametrize(("stored_state", "is_saved"), [("running", True), ("stopped", False)])
def test_save_if_resumable_follows_the_stored_record(
    trainer, trial, tmp_path, stored_state, is_saved
):
    record = trial.model_copy(update={"state": stored_state})
    Directory(tmp_path).write_bytes(trial.record_path, record.model_dump_json().encode())
    create_checkpointer(tmp_path, trial).save_if_resumable(trainer)
    assert (tmp_path / trial.checkpoint_path).exists() == is_saved
