"""Fault injection: kill a search's driver, and commands that steer it, and check for data loss."""

import contextlib
import random
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
from pyarrow import parquet

from bidaf.runs.layout import REQUESTS_DIRECTORY, RUN_MANIFEST_FILE
from bidaf.runs.reader import Run
from bidaf.runs.retention import list_retained_evaluations
from bidaf.runs.schema import Trial
from bidaf.search.space import to_canonical_json
from bidaf.storage.directory import TEMP_FILE_SUFFIX
from bidaf.storage.tensor_files import deserialize_arrays

_OVERRIDES = (
    "keep_weights=null",
    "train.batch_size=32",  # All trials then evaluate at the same steps.
    "budget.epochs=2",
    "asha.least_steps=15",
    "resources.checkpoint_minutes=0.02",
)
_STARTUP_KILL_PROBABILITY = 0.25  # The other kills wait until trials are running.
_MAX_KILL_DELAY_SECONDS, _MAX_COMMAND_KILL_DELAY_SECONDS = 6.0, 1.0
_WRITE_KILL_PROBABILITY = 0.5  # Of a start-up or a command. The others are at a random time.
_FIRST_ADDED_SEED = 1000
_ORPHAN_TIMEOUT_SECONDS = 90.0
_TRIALS_STARTING_LOG_TEXT = "fit at once"


class InvariantViolation(Exception):
    """A run lost or corrupted data, or its processes outlived the driver."""


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InvariantViolation(message)


def check_run_invariants(run: Run, previous_trials: list[Trial]) -> None:
    """Check that `run` extends `previous_trials`, no curve has a gap, and its files load."""
    trials = run.trials
    numbers = [trial.number for trial in trials]
    _require(numbers == list(range(len(trials))), f"trial numbers are not consecutive: {numbers}")
    configs = {to_canonical_json(trial.settings) for trial in trials}
    _require(len(configs) == len(trials), "two trials have the same settings")
    _require(
        len(trials) >= len(previous_trials),
        f"the trial count fell from {len(previous_trials)} to {len(trials)}",
    )
    for old, new in zip(previous_trials, trials, strict=False):
        is_extended = old.settings == new.settings and old.curve == new.curve[: len(old.curve)]
        _require(
            is_extended
            and (old.state == "running" or (old.state, old.curve) == (new.state, new.curve)),
            f"the recorded settings, curve or final state of trial {old.number} changed",
        )
    steps_by_trial = [[evaluation.step for evaluation in trial.curve] for trial in trials]
    longest_steps = max(steps_by_trial, key=len, default=[])
    for trial, steps in zip(trials, steps_by_trial, strict=True):
        name = f"trial {trial.number}"
        _require(not trial.error, f"{name}: {trial.error}")
        _require(steps == sorted(set(steps)), f"{name} repeats a step: {steps}")
        rungs = [evaluation.rung for evaluation in trial.curve if evaluation.rung is not None]
        _require(rungs == list(range(len(rungs))), f"{name} skips a rung: {rungs}")
        _require(steps == longest_steps[: len(steps)], f"{name} skips an evaluation: {steps}")
        for evaluation in list_retained_evaluations(trial, run.objective):
            run.read_weights(trial.get_weights_path(evaluation.step))
            run.load_asset(trial.get_log_probs_path(evaluation.step))
            run.load_asset(trial.get_answers_path(evaluation.step))
        if run.directory.exists(trial.checkpoint_path):
            deserialize_arrays(
                run.directory.read_bytes(trial.checkpoint_path), trial.checkpoint_path
            )


def _wait_until_changed(process: subprocess.Popen, read_state: Callable[[], object]) -> None:
    """Return within a millisecond of a change of `read_state()`, or once `process` has exited."""
    initial_state = read_state()
    while process.poll() is None and read_state() == initial_state:
        time.sleep(0.0005)


def _list_entries(directory: Path) -> set[Path]:
    """Return the entries, among them the temporary file of a write in progress."""
    return set(directory.iterdir()) if directory.is_dir() else set()


def _wait_for_trials(driver: subprocess.Popen, log_path: Path) -> None:
    while driver.poll() is None and _TRIALS_STARTING_LOG_TEXT not in log_path.read_text():
        time.sleep(0.05)


def _kill_at_random_time(
    driver: subprocess.Popen, run_directory: Path, log_path: Path, rng: random.Random
) -> bool:
    """SIGKILL `driver` and wait for its descendants to exit. Return False if it finished first."""
    delay, manifest = rng.uniform(0, _MAX_KILL_DELAY_SECONDS), run_directory / RUN_MANIFEST_FILE
    if rng.random() > _STARTUP_KILL_PROBABILITY:
        _wait_for_trials(driver, log_path)
        time.sleep(2)
    elif rng.random() < _WRITE_KILL_PROBABILITY and manifest.exists():
        _wait_until_changed(driver, lambda: manifest.stat().st_ino)  # The space has just changed.
        delay = 0
    with contextlib.suppress(subprocess.TimeoutExpired):
        _require(driver.wait(delay) == 0, log_path.read_text())
        return False
    descendants = psutil.Process(driver.pid).children(recursive=True)
    agents = list(filter(_is_ray_agent, descendants))
    driver.kill()
    driver.wait()
    for agent in agents:  # Agents run no trial, and take a minute to detect that Ray has exited.
        with contextlib.suppress(psutil.NoSuchProcess):
            agent.kill()
    deadline = time.monotonic() + _ORPHAN_TIMEOUT_SECONDS
    while orphans := [process for process in descendants if is_alive(process)]:
        if time.monotonic() > deadline:
            for process in orphans:
                process.kill()
            raise InvariantViolation(f"processes outlived the driver: {orphans}")
        time.sleep(0.1)
    return True


def _is_ray_agent(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return any(
            arg.endswith(("Agent", "agent.py", "agent/main.py")) for arg in process.cmdline()
        )
    return False


def is_alive(process: psutil.Process) -> bool:
    """Return True if `process` is running and is not a zombie."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class _Steering:
    """Runs `add` and `stop` twice: first killed, and then to their end, as a user would."""

    def __init__(self, run_directory: Path, seed: int) -> None:
        self.added_seeds: list[int] = []
        self.stopped_numbers: list[int] = []
        self.kill_count = 0
        self._run_directory, self._rng = run_directory, random.Random(seed)

    def _kill_and_repeat(self, name: str, *arguments: str) -> None:
        command = [sys.executable, "-m", "bidaf.search", name, str(self._run_directory), *arguments]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        if self._rng.random() < _WRITE_KILL_PROBABILITY:
            requests_directory = self._run_directory / REQUESTS_DIRECTORY
            _wait_until_changed(process, lambda: _list_entries(requests_directory))
        else:
            time.sleep(self._rng.uniform(0, _MAX_COMMAND_KILL_DELAY_SECONDS))
        process.kill()
        self.kill_count += process.wait() < 0
        result = subprocess.run(command, capture_output=True, text=True)
        _require(result.returncode == 0 or "has this config" in result.stderr, result.stderr)

    def add_and_stop(self, driver: subprocess.Popen, log_path: Path) -> None:
        """Add a trial and stop another, once `driver` runs trials or is dead."""
        _wait_for_trials(driver, log_path)
        if not (self._run_directory / RUN_MANIFEST_FILE).exists():
            return
        self.added_seeds.append(_FIRST_ADDED_SEED + len(self.added_seeds))
        self._kill_and_repeat("add", f"train.seed={self.added_seeds[-1]}")
        if numbers := [t.number for t in Run(self._run_directory).trials if t.state == "running"]:
            self.stopped_numbers.append(self._rng.choice(numbers))
            self._kill_and_repeat("stop", "--trial", str(self.stopped_numbers[-1]))

    def check_requests(self, run: Run) -> None:
        """Check that each added config is queued or has one trial, and no stopped trial runs."""
        configs = [t.settings for t in run.trials if t.is_added]
        configs += [request.settings for request in run.requests.list_pending_adds(run.trials)]
        seeds = sorted(settings["train.seed"] for settings in configs)
        _require(seeds == self.added_seeds, f"added the seeds {self.added_seeds}; got {seeds}")
        for number in self.stopped_numbers:
            _require(run.trials[number].state != "running", f"trial {number} was not stopped")


def _check_revisions(run: Run, spaces: list[Any]) -> None:
    """Append the run's space to `spaces` if it is new, and check that the run records them all."""
    if run.manifest.search.space not in spaces[-1:]:
        spaces.append(run.manifest.search.space)
    recorded = [revision.previous_space for revision in run.manifest.revisions]
    _require(recorded == spaces[:-1], f"{len(recorded)} revisions of {len(spaces)} spaces")


def kill_and_resume(temp_directory: Path, kills: int, trials: int, seed: int = 0) -> dict[str, Any]:
    """Kill a demo search of `trials` trials up to `kills` times, finish it, and return counts.

    Each resume changes the space, and during each a trial is added and another is stopped.
    Raise InvariantViolation if a check fails after a kill or at the end.
    """
    run_directory, log_path = temp_directory / "run", temp_directory / "log"
    rng, steering = random.Random(seed), _Steering(run_directory, seed)
    base_command = [sys.executable, "-m", "bidaf.search", "run", "embeddings", "--demo"]
    base_command += [*_OVERRIDES, f"budget.trials={trials}", "train.schedule.kind=linear"]
    command = base_command = [*base_command, "--out", str(run_directory)]
    previous_trials: list[Trial] = []
    spaces: list[Any] = []
    kill_count = 0

    def check_run() -> Run:
        run = Run(run_directory)
        check_run_invariants(run, previous_trials)
        steering.check_requests(run)
        _check_revisions(run, spaces)
        return run

    for index in range(kills):
        with log_path.open("w") as log_file:
            driver = subprocess.Popen(command, stdout=log_file, stderr=log_file)
        with ThreadPoolExecutor(1) as pool:
            steered = pool.submit(steering.add_and_stop, driver, log_path)
            kill_count += _kill_at_random_time(driver, run_directory, log_path, rng)
            steered.result()
        if (run_directory / RUN_MANIFEST_FILE).exists():
            previous_trials = check_run().trials
        # First a new dimension, and then ranges that exclude some earlier values.
        command = [*base_command, f"space.train.clip.float=[{1 + index}, {6 + index}]"]
    final_process = subprocess.run(command, capture_output=True, text=True)
    _require(final_process.returncode == 0, final_process.stderr)
    run, total_count = check_run(), trials + len(steering.added_seeds)
    states = [trial.state for trial in run.trials]
    _require(
        len(states) == total_count and "running" not in states,
        f"expected {total_count} ended trials; got the states {states}",
    )
    row_count = len(parquet.read_table(run_directory / "trials.parquet"))
    _require(row_count == total_count, f"trials.parquet has {row_count} rows, not {total_count}")
    stale_files = [
        name for name in run.file_sizes if name.endswith((TEMP_FILE_SUFFIX, "resume.safetensors"))
    ]
    _require(not stale_files, f"temporary files or resume states remain: {stale_files}")
    evaluation_count = sum(len(trial.curve) for trial in run.trials)
    return {
        "kills": kill_count,
        "trials": sum(not trial.is_added for trial in run.trials),
        "evaluations": evaluation_count,
        "revisions": len(run.manifest.revisions),
        "added": len(steering.added_seeds),
        "stopped": len(steering.stopped_numbers),
        "command kills": steering.kill_count,
    }
