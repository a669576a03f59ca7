"""Ray workers that hang, crash or cannot start."""

import os
import subprocess
import sys

import pytest

from bidaf import Run
from tests.cluster.gated_search import Gates
from tests.helpers import ROOT, run_command

pytestmark = pytest.mark.ray
FAULTY_SEARCH_SCRIPT = """
import os, pathlib, signal, sys, time
from benchmarks.fake_search import FakeTrialRunner, run_fake_search
from bidaf.search.executors.ray.executor import RayTuneExecutor

out, markers = sys.argv[1:]

class FaultyRunner(FakeTrialRunner):
    def run_interval(self):
        number = self.task.trial.number
        marker = pathlib.Path(markers, str(number))
        is_first_attempt = not marker.exists()
        marker.touch()
        if number == 0 and is_first_attempt:
            os.kill(os.getpid(), signal.SIGSTOP)
        if number == 1 and is_first_attempt:
            time.sleep(3600)
        if number == 2 and is_first_attempt:  # Reports nothing, but uses CPU time.
            deadline = time.monotonic() + 5  # Longer than the 3 s after which an idle one ends.
            while time.monotonic() < deadline:
                pass
        if number == 3:
            os._exit(1)
        return super().run_interval()

overrides = {"budget.trials": 4, "asha.enabled": False, "resources.timeout_seconds": 2}
run_fake_search(out, overrides, RayTuneExecutor(FaultyRunner))
"""


def test_watchdog_replaces_hung_workers_and_not_a_busy_one(tmp_path):
    arguments = [sys.executable, "-c", FAULTY_SEARCH_SCRIPT, tmp_path / "run", tmp_path]
    result = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    trials = Run(tmp_path / "run").trials
    assert [trial.state for trial in trials] == ["completed"] * 3 + ["failed"]
    hung_trials = sorted(
        line.partition(":")[0] for line in result.stderr.splitlines() if "It hung" in line
    )
    assert hung_trials == ["trial 0", "trial 1"]
    assert f"on {os.uname().nodename} died 3 times" in trials[3].error
    assert "exit" in trials[3].error and trials[3].host == os.uname().nodename


def test_worker_without_torch_stops_the_search_with_cause_and_host(tmp_path):
    (tmp_path / "torch.py").write_text(
        "import sys\n"
        "if 'default_worker' in sys.argv[0]:\n"
        "    raise ImportError('libtorch.so is missing')\n"
    )
    out = tmp_path / "run"
    arguments = "bidaf.search", "run", "fast", "--demo", "budget.epochs=0.1", "--out", out
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    run_command("bidaf.search", "prepare", "fast", "--demo")
    result = run_command(*arguments, "resources.concurrency=1", env=env, expect=2)
    assert f"Error: The node {os.uname().nodename} (127.0.0.1) cannot start" in result.stderr
    assert "a trial: ImportError: libtorch.so is missing" in result.stderr
    assert "1 run at once" in result.stderr
    (trial,) = Run(out).trials
    assert (trial.state, trial.host) == ("running", os.uname().nodename)


def test_search_whose_ray_cannot_launch_a_worker_stops_with_cause_and_host(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif 'default_worker' in str(sys.orig_argv):\n    os._exit(1)\n"
    )
    env = {"PYTHONPATH": f"{tmp_path}:{ROOT}", "WORKER_START_TIMEOUT_SECONDS": "2"}
    result = run_command(*Gates(tmp_path).argv, env=env, expect=2)
    assert f"{os.uname().nodename} (127.0.0.1) started no worker process in 2 s" in result.stderr
    assert not Run(tmp_path / "run").trials
