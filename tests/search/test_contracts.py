"""One contract for each interface, over all of its implementations."""

import logging
import subprocess
import sys

import pytest

from benchmarks.fake_search import FAKE_SEARCH_PATH, run_fake_search
from bidaf import Run, UserError
from bidaf.search import load_search
from bidaf.search.callbacks import Callback, register_callback
from bidaf.search.registry import CALLBACKS, DEFAULT_CALLBACKS, SAMPLERS, SCHEDULERS
from bidaf.search.samplers import Sampler, register_sampler
from bidaf.search.samplers.factory import create_sampler
from bidaf.search.schedulers import Decision, Scheduler, create_scheduler, register_scheduler
from bidaf.search.space import to_canonical_json
from bidaf.search.state import SearchState
from bidaf.settings import Settings
from tests.helpers import ROOT, run_command
from tests.search.helpers import run_next_task, run_scripted_search

OPTUNA_SAMPLERS = [f"optuna:{name}Sampler" for name in ("TPE", "QMC", "NSGAII", "BruteForce")]
# Eight configs, as a space and as a grid.
FIXED_VALUES = {"train.lr": 0.01, "model.dropout": 0.1, "model.hidden": 8}
SMALL_SPACE = FIXED_VALUES | {"space.model.chars.dim": {"int": [8, 10]}}
SMALL_GRID = FIXED_VALUES | {"space": None, "grid.train.clip": list(range(1, 9))}
HOOKS = "on_trial_start", "on_trial_result", "on_trial_end", "on_poll", "on_search_end", "close"


@pytest.fixture(autouse=True)
def isolated_registries(monkeypatch):
    for registry in SAMPLERS, SCHEDULERS, CALLBACKS:
        monkeypatch.setattr(registry, "entries", dict(registry.entries))


class ConstantSampler(Sampler):
    def propose(self, rng):
        return self.space.sample_config(lambda key, distribution: distribution.values[0])


class PausingScheduler(Scheduler):
    def get_evaluation_epochs(self, steps_per_epoch):
        return [1.0]

    def on_trial_result(self, trial, evaluation):
        return Decision.PAUSE


def list_outcomes(run):
    return [(trial.params, trial.state, [e.nll for e in trial.curve]) for trial in run.trials]


@pytest.mark.parametrize("name", [*SAMPLERS.entries, *OPTUNA_SAMPLERS, "constant", "grid"])
def test_sampler_is_seeded_and_exhausts_its_space_once_across_resumes(tmp_path, name):
    register_sampler("constant")(ConstantSampler)
    overrides = SMALL_GRID if name == "grid" else SMALL_SPACE | {"sampler": name}
    first, second = (run_fake_search(tmp_path / d, overrides | {"budget.trials": 4}) for d in "ab")
    assert list_outcomes(first) == list_outcomes(second) and len(first.trials) == 4
    run = run_fake_search(tmp_path / "a", overrides | {"budget.trials": 50})
    assert len(run.trials) == len({to_canonical_json(t.settings) for t in run.trials}) == 8
    space = run.manifest.search.space
    assert all(space[k].contains(t.params[k]) for t in run.trials for k in t.params.keys() & space)
    assert create_sampler(create_scheduler(SearchState.from_run(run))).ask(8) is None


def test_optuna_sampler_gets_its_options_and_learns(tmp_path):
    def compute_late_nll(startup_count):
        overrides = {"sampler": "optuna:TPESampler", "budget.trials": 40}
        overrides["sampler_options.n_startup_trials"] = startup_count
        trials = run_fake_search(tmp_path / str(startup_count), overrides).trials
        return sum(trial.curve[0].nll for trial in trials[20:]) / 20

    assert compute_late_nll(5) < compute_late_nll(40) - 0.3


@pytest.mark.parametrize("name", [*SCHEDULERS.entries, "pausing"])
def test_scheduler_ends_every_trial_and_is_rebuilt_from_records(tmp_path, name):
    register_scheduler("pausing")(PausingScheduler)
    overrides = {"scheduler": name, "sampler": "random", "budget.trials": 10}

    run = run_fake_search(tmp_path / "uninterrupted", overrides)
    assert {"completed"} <= {trial.state for trial in run.trials} <= {"completed", "stopped"}
    for _ in range(9):
        run_scripted_search(tmp_path / "resumed", overrides, run_next_task)
    assert list_outcomes(run_fake_search(tmp_path / "resumed", overrides)) == list_outcomes(run)
    scheduler = create_scheduler(SearchState.from_run(run))
    assert scheduler.choose_trial_to_resume() is None
    assert scheduler.estimate_remaining_epochs() == 0
    keys = scheduler.compute_rank_keys()
    assert len(keys) == 10 and run.trials[max(keys, key=keys.get)].state == "completed"
    estimate = create_scheduler(SearchState(run.manifest.search, run.manifest.rungs))
    total_epochs = sum(trial.curve[-1].epochs for trial in run.trials)
    assert estimate.estimate_remaining_epochs() == pytest.approx(total_epochs, rel=0.25)


EXECUTOR_SCRIPT = """
import contextlib, pathlib, sys
from benchmarks.fake_search import FakeTrialRunner, run_fake_search
from bidaf.search.executors.local import LocalExecutor
from bidaf.search.executors.ray.executor import RayTuneExecutor

name, out, log = sys.argv[1:]

@contextlib.contextmanager
def open_runner(task, thread_count):
    with open(log, "a") as file:
        print("open", task.trial.number, thread_count, file=file)
    yield FakeTrialRunner(task)
    with open(log, "a") as file:
        print("close", task.trial.number, thread_count, file=file)

executor = {"local": LocalExecutor, "ray": RayTuneExecutor}[name](open_runner)
overrides = {"budget.trials": 5, "resources": {"concurrency": 1, "cpus": 2}}
run_fake_search(out, overrides, executor)
"""


@pytest.mark.parametrize("name", ["local", pytest.param("ray", marks=pytest.mark.ray)])
def test_executor_delivers_every_result_and_closes_every_runner(tmp_path, name):
    arguments = [sys.executable, "-c", EXECUTOR_SCRIPT, name, tmp_path / "run", tmp_path / "log"]
    result = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    expected = run_fake_search(tmp_path / "expected", {"budget.trials": 5})
    assert list_outcomes(Run(tmp_path / "run")) == list_outcomes(expected)
    events = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    opened, closed = (sorted(e[1:] for e in events if e[0] == kind) for kind in ("open", "close"))
    assert opened == closed and len(opened) > 5 and {count for _, count in opened} == {"2"}


@pytest.mark.parametrize("name", DEFAULT_CALLBACKS)
def test_callback_has_an_effect_and_changes_no_record(tmp_path, capsys, name):
    def run_search(directory, is_enabled):
        switches = {other: is_enabled and other == name for other in CALLBACKS.entries}
        run = run_fake_search(tmp_path / directory, {"budget.trials": 3, "callbacks": switches})
        return run, set(run.directory.list_file_sizes()), capsys.readouterr().err

    run_search("warm-up", False)
    baseline_run, baseline_files, baseline_output = run_search("off", False)
    run, files, output = run_search("on", True)
    assert run.trials == baseline_run.trials and "failed" not in output
    assert files > baseline_files or len(output) > len(baseline_output)


def test_callback_gets_its_settings_and_each_event_after_it_is_recorded(tmp_path):
    class RecorderSettings(Settings):
        label: str = ""

    events = []

    @register_callback("recorder", RecorderSettings)
    class Recorder(Callback):
        def on_trial_result(self, trial, evaluation):
            events.append(
                (trial.number, Run(self.run).trials[trial.number].curve[-1] == evaluation)
            )

        def on_trial_end(self, trial):
            events.append((trial.number, trial.state))

        def on_search_end(self):
            events.append(self.settings.label)

    run = run_fake_search(tmp_path, {"budget.trials": 5, "callbacks.recorder.label": "end"})
    for trial in run.trials:
        expected = [(trial.number, True)] * len(trial.curve) + [(trial.number, trial.state)]
        assert [event for event in events if event[0] == trial.number] == expected
    assert events[-1] == "end"


def test_callback_that_raises_does_not_harm_the_run(tmp_path, capsys):
    def raise_error(self, *arguments):
        raise RuntimeError("injected")

    register_callback("faulty")(type("Faulty", (Callback,), dict.fromkeys(HOOKS, raise_error)))
    run = run_fake_search(tmp_path / "run", {"budget.trials": 4, "callbacks.faulty": True})
    assert capsys.readouterr().err.count("The callback faulty failed") == len(HOOKS)
    assert run.trials == run_fake_search(tmp_path / "expected", {"budget.trials": 4}).trials


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"sampler": "tpa"}, "no sampler 'tpa' is registered. Did you mean tpe.*BIDAF_PLUGINS"),
        ({"scheduler": "median"}, "no scheduler 'median'"),
        ({"callbacks.mail.to": "x"}, "no callback 'mail'"),
        ({"sampler": "optuna:QMC"}, "Did you mean QMCSampler"),
        ({"sampler": "optuna:BaseGASampler"}, "Optuna has no sampler"),
        ({"sampler": "optuna:QMCSampler", "sampler_options.scrambel": True}, "scrambel"),
        ({"scheduler_options.unknown": 1}, "unknown"),
    ],
)
def test_load_search_unknown_component_or_option_is_named(overrides, message):
    with pytest.raises(UserError, match=message):
        load_search(FAKE_SEARCH_PATH, overrides)


def test_run_opens_without_the_plugins_of_its_search(tmp_path):
    register_scheduler("pausing")(PausingScheduler)
    run_fake_search(tmp_path, {"scheduler": "pausing", "budget.trials": 2})
    assert "2 completed" in run_command("bidaf.search", "status", tmp_path).stdout


def test_logger_level_silences_a_search(tmp_path, capsys):
    logger = logging.getLogger("bidaf")
    logger.setLevel(logging.WARNING)
    try:
        run_fake_search(tmp_path, {"budget.trials": 2})
    finally:
        logger.setLevel(logging.INFO)
    assert capsys.readouterr() == ("", "")
