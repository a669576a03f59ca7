import json
import os
import shutil
import subprocess
import time

import pytest

from analysis import ensemble
from benchmarks.fake_search import run_fake_search
from bidaf.data.synthetic import generate_synthetic_split
from bidaf.errors import StorageError, UserError
from bidaf.runs import lease
from bidaf.runs.reader import Run
from bidaf.search import prune, run_setup, train
from bidaf.storage.directory import Directory
from bidaf.train import trial_runner
from tests.helpers import (
    SHORT_BUDGET,
    read_best_weights,
    read_trials,
    run_command,
    run_local_search,
    start_process,
    wait_until,
    write_questions,
)

TRIAL_OVERRIDES = {"budget.epochs": 2, "objective": "nll"}


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    return train("fast", TRIAL_OVERRIDES, out=tmp_path_factory.mktemp("uninterrupted"), demo=True)


def list_scores(run):
    return [e.model_dump(exclude={"seconds", "search_seconds"}) for e in run.trials[0].curve]


def kill_after_checkpoint(tmp_path):
    """Kill `bidaf train` after its first checkpoint, and return its run directory."""
    out, args = tmp_path / "run", [f"{key}={value}" for key, value in TRIAL_OVERRIDES.items()]
    process = start_process(
        "bidaf", "train", "fast", *args, "--demo", "--out", out, log=tmp_path / "log"
    )
    wait_until((out / "trials/0000/resume.safetensors").exists, process)
    process.kill()
    process.wait()
    assert read_trials(out)[0].state == "running"
    return out


def test_resume_killed_trial_ends_with_identical_weights(tmp_path, uninterrupted_run):
    resumed = train("fast", TRIAL_OVERRIDES, out=kill_after_checkpoint(tmp_path), demo=True)
    assert read_best_weights(resumed) == read_best_weights(uninterrupted_run)
    assert list_scores(resumed) == list_scores(uninterrupted_run)
    assert not resumed.directory.exists(resumed.trials[0].checkpoint_path)


def test_resume_corrupt_checkpoint_restarts_the_trial_with_the_same_scores(
    tmp_path, uninterrupted_run, capsys
):
    out = kill_after_checkpoint(tmp_path)
    (out / "trials/0000/resume.safetensors").write_bytes(b"corrupt")
    resumed = train("fast", TRIAL_OVERRIDES, out=out, demo=True)
    assert "restarts from step 0" in capsys.readouterr().err
    assert list_scores(resumed) == list_scores(uninterrupted_run)


def test_trial_runner_checkpoint_minutes_saves_between_evaluations(tmp_path, monkeypatch):
    monkeypatch.setattr(trial_runner, "REPORT_INTERVAL_SECONDS", 0.01)

    def run_three_intervals(controller):
        runner = trial_runner.TrialRunner(controller.get_next_task())
        results = [runner.run_interval() for _ in range(3)]
        assert not any(result.evaluation for result in results)
        raise InterruptedError

    with pytest.raises(InterruptedError):
        run_local_search(
            tmp_path, "fast", {"resources.checkpoint_minutes": 1e-6}, run_three_intervals
        )
    assert (tmp_path / "trials/0000/resume.safetensors").exists()


def test_resume_with_more_hours_extends_the_search(tmp_path):
    run_fake_search(tmp_path, {"budget.trials": 2})
    (tmp_path / "progress.json").write_text('{"seconds": 3600}')
    assert len(run_fake_search(tmp_path, {"budget.trials": 5, "budget.hours": 1}).trials) == 2
    assert len(run_fake_search(tmp_path, {"budget.trials": 5, "budget.hours": 2}).trials) == 5


def test_resume_records_the_latest_command(tmp_path):
    for hours in (1, 2):
        run = train("fast", {"budget.epochs": 0.02, "budget.hours": hours}, out=tmp_path, demo=True)
    assert "budget.hours=2" in run.manifest.command


def test_resume_with_more_seeds_extends_the_grid(tmp_path):
    grid = {"budget.epochs": 0.02, "grid.model.encoder.cell": ["lstm", "gru"]}
    first = run_local_search(tmp_path, "fast", grid | {"seeds": 1}).trials
    extended = run_local_search(tmp_path, "fast", grid | {"seeds": 2}).trials
    assert extended[:2] == first and [t.settings["train.seed"] for t in extended] == [0, 0, 1, 1]


def test_resume_grid_accepts_added_values_and_rejects_removed_ones(tmp_path):
    def run_grid(*dropouts):
        overrides = {"budget.epochs": 0.02, "seeds": 2, "grid.model.dropout": list(dropouts)}
        return run_local_search(tmp_path, "fast", overrides).trials

    first, extended = run_grid(0), run_grid(0.3, 0.0)
    points = [(t.settings["model.dropout"], t.settings["train.seed"]) for t in extended]
    assert extended[:2] == first and points == [(0, 0), (0, 1), (0.3, 0), (0.3, 1)]
    assert run_grid(0, 0.3) == extended
    with pytest.raises(UserError, match=r"no longer has the point seed=0 dropout=0\.3"):
        run_grid(0)


def test_resume_grid_requires_the_same_resolved_points(tmp_path):
    grid = {"budget.epochs": 0.02, "grid.preset": ["baseline"]}
    file, run = tmp_path / "grid.yaml", tmp_path / "run"
    file.write_text("base: fast")
    first = run_local_search(run, file, grid).trials
    file.write_text("base: char-v1")
    assert run_local_search(run, file, grid).trials == first
    with pytest.raises(UserError, match=r"clip: was 5.0, is now 1.0, in preset=baseline"):
        run_local_search(run, file, grid | {"train.clip": 1})


@pytest.mark.parametrize(
    "variant",
    [
        {"model.subwords.encoder": "cnn", "model.subwords.pretrained": "train:word2vec"},
        {"model.words.vectors": ["glove", "word2vec"]},
    ],
)
def test_resume_with_new_variant_adds_its_trial_and_assets(tmp_path, variant):
    grid = {"budget.epochs": 0.02, "variants.default": {}}
    first = run_local_search(tmp_path, "fast", grid)
    first_trials, first_assets = first.trials, first.manifest.assets
    extended = run_local_search(tmp_path, "fast", grid | {"variants.new": variant})
    assert extended.trials[:1] == first_trials and extended.trials[1].state == "completed"
    assert extended.manifest.assets.items() > first_assets.items()
    assert all(map(extended.assets.find, extended.trials[1].assets.values()))
    if "model.words.vectors" in variant:
        changed = {"variants.new": variant, "vectors.word2vec": "train:word2vec"}
        with pytest.raises(UserError, match=r"vectors\.word2vec: was"):
            run_local_search(tmp_path, "fast", grid | changed)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"space.train.fraction": {"float": [0.5, 1]}}, "space.train.fraction: was"),
        ({"space": None}, "space: it had one"),
        ({"objective": "nll", "space.train.clip": {"float": [1, 2]}}, "objective: was"),
        ({"budget.epochs": 9}, "budget.epochs: was 6.0, is now 9.0"),
        ({"train.batch_size": 7}, r"train.batch_size: was \d+, is now 7"),
        ({"data.dev": "synthetic/test"}, "data.dev: was synthetic/dev"),
    ],
)
def test_resume_with_changed_config_raises_and_leaves_the_run_unchanged(
    tmp_path, overrides, message
):
    file_sizes = run_fake_search(tmp_path, {"budget.trials": 2}).directory.list_file_sizes()
    with pytest.raises(UserError, match=message):
        run_fake_search(tmp_path, overrides)
    assert Directory(tmp_path).list_file_sizes() == file_sizes


def test_search_directory_with_unrelated_files_is_rejected(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UserError, match=r"thesis\.tex"):
        run_fake_search(tmp_path, {})


def test_resume_with_changed_source_code_warns(tmp_path, monkeypatch, capsys):
    run_fake_search(tmp_path, {"budget.trials": 1})
    monkeypatch.setattr(run_setup, "compute_source_hash", lambda: "other")
    run_fake_search(tmp_path, {"budget.trials": 2})
    assert "source code has changed" in capsys.readouterr().err


def test_resume_moved_run_requires_neither_inputs_nor_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BIDAF_CACHE", str(tmp_path / "cache"))
    data = write_questions(tmp_path / "data.jsonl", generate_synthetic_split("synthetic/test"))
    overrides = SHORT_BUDGET | {"data.train": str(data)}
    run_local_search(tmp_path / "run", "fast", overrides | {"seeds": 1})
    write_questions(data, generate_synthetic_split("synthetic/test")[1:])
    with pytest.raises(UserError, match=r"the content of .*data\.jsonl has changed"):
        run_local_search(tmp_path / "run", "fast", overrides | {"seeds": 2})
    data.unlink()
    shutil.rmtree(tmp_path / "cache")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert len(run_local_search(moved, "fast", overrides | {"seeds": 2}).rank_trials()) == 2


def test_lease_second_writer_is_rejected(tmp_path):
    run_fake_search(tmp_path, {"budget.trials": 1})
    active_lease = lease.Lease(Directory(tmp_path))
    try:
        assert Run(tmp_path).is_active
        assert (
            f"process {os.getpid()}"
            in run_command("bidaf.search", "prune", tmp_path, expect=2).stderr
        )
    finally:
        active_lease.release()
    assert not Run(tmp_path).is_active


def test_lease_expired_is_taken_over_and_its_previous_holder_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_SECONDS", 0.3)
    run_fake_search(tmp_path, {"budget.trials": 1})
    other_lease = json.dumps({"token": "t", "host": "other-host", "pid": 1, "time": time.time()})
    (tmp_path / "lease.json").write_text(other_lease)
    assert len(run_fake_search(tmp_path, {"budget.trials": 2}).trials) == 2
    suspended_lease = lease.Lease(Directory(tmp_path))
    (tmp_path / "lease.json").write_text(other_lease)
    time.sleep(0.2)
    with pytest.raises(UserError, match="on other-host"):
        suspended_lease.check_ownership()
    suspended_lease.release()
    assert (tmp_path / "lease.json").read_text() == other_lease


def test_prune_retains_the_best_weights_and_ensemble_skips_the_rest(tmp_path):
    run = run_local_search(tmp_path, "fast", SHORT_BUDGET | {"seeds": 4, "keep_weights": 3})

    def list_weights_presence():
        reloaded = Run(tmp_path)
        assert reloaded.trials == run.trials
        return [reloaded.has_weights(trial, best.step) for trial, best in reloaded.rank_trials()]

    assert list_weights_presence() == [True, True, True, False]
    assert prune(tmp_path, 2) > 0 and list_weights_presence() == [True, True, False, False]
    assert len(ensemble(tmp_path, method="top").members) == 2
    with pytest.raises(UserError, match="pruned"):
        ensemble(tmp_path, members=[run.rank_trials()[3][0].number])


@pytest.fixture
def resize_disk(tmp_path):
    """Mount a tmpfs on `tmp_path`, and yield a function that sets its size in kilobytes."""

    def mount(options):
        args = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", tmp_path]
        return subprocess.run(args, capture_output=True).returncode == 0

    if not (shutil.which("mount") and mount("size=4k")):
        pytest.skip("mounting a tmpfs needs root on Linux")
    yield lambda kilobytes: mount(f"remount,size={kilobytes}k")
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_train_full_disk_raises_storage_error_and_resumes(tmp_path, resize_disk, uninterrupted_run):
    asset_kilobytes = sum(uninterrupted_run.directory.list_file_sizes("assets").values()) // 1000
    for kilobytes in (4, asset_kilobytes // 2, asset_kilobytes + 100, asset_kilobytes + 900):
        assert resize_disk(kilobytes)
        with pytest.raises(StorageError, match="No space left on device"):
            train("fast", TRIAL_OVERRIDES, out=tmp_path / "run", demo=True)
    resize_disk(50_000)
    resumed = train("fast", TRIAL_OVERRIDES, out=tmp_path / "run", demo=True)
    assert list_scores(resumed) == list_scores(uninterrupted_run)
    assert read_best_weights(resumed) == read_best_weights(uninterrupted_run)
