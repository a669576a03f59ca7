"""Searches on a local Ray instance."""

import ipaddress
import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from benchmarks.faults import is_alive, kill_and_resume
from tests.cluster.helpers import (
    HELD_SEARCH_ARGS,
    StepLimit,
    start_driver,
    terminate_process_trees,
)
from tests.helpers import ROOT, read_trials, run_command, wait_until

pytestmark = pytest.mark.ray
SEARCH_ARGS = "bidaf.search", "run", "quick", "--demo"


def test_run_by_default_uses_only_loopback_and_writes_nothing_to_home(tmp_path):
    if not shutil.which("strace") or {name for _, name in socket.if_nameindex()} & {"eth0", "en0"}:
        pytest.skip("needs strace, and loopback as the only network")
    home, long_directory = tmp_path / "home", tmp_path / ("long" * 30)
    for directory in (home, long_directory):
        directory.mkdir()
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    tracer = "strace", "-f", "--seccomp-bpf", "-qq", "-s0", "-e", calls, "-o", tmp_path / "calls"
    env = {"HOME": str(home), "TMPDIR": str(long_directory)}
    small_budget = "budget.trials=3", "budget.epochs=0.2"
    result = run_command(*SEARCH_ARGS, *small_budget, under=tracer, env=env, cwd=tmp_path)
    matches = re.findall(r'inet_addr\("(.*?)"|AF_INET6, "(.*?)"', (tmp_path / "calls").read_text())
    addresses = {ipaddress.ip_address(v4 or v6.removeprefix("::ffff:")) for v4, v6 in matches}
    assert addresses and all(address.is_loopback for address in addresses), addresses
    assert not list(home.iterdir())
    assert "\x1b" not in result.stderr and "trial 2 completed" in result.stderr
    assert result.stderr.splitlines()[-1] == "Next: python -m analysis report runs/quick-demo"
    assert all(
        trial.device.endswith("1 thread(s)") for trial in read_trials(tmp_path / "runs/quick-demo")
    )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_run_on_signal_saves_progress_ends_all_processes_and_prints_resume_command(
    tmp_path, signal_number
):
    limit, log = StepLimit(tmp_path), tmp_path / "log"
    arguments = "bidaf.search", "run", *HELD_SEARCH_ARGS, "--out", limit.run_directory
    env = limit.env | {"PYTHONPATH": str(ROOT)}
    with start_driver(*arguments, log=log, env=env, start_new_session=True) as driver:
        limit.wait_until_reached(1, driver)
        processes = psutil.Process(driver.pid).children(recursive=True)
        if signal_number == signal.SIGINT:
            os.killpg(driver.pid, signal_number)  # A terminal sends Ctrl-C to the process group.
        else:
            terminate_process_trees(driver)
            wait_until(lambda: "Stopping" in log.read_text())
            driver.terminate()  # A batch script forwards the signal too.
        assert driver.wait(90) == 130
    assert "To resume: python -m bidaf.search run fast" in log.read_text()
    assert "Traceback" not in log.read_text() and "died" not in log.read_text()
    wait_until(lambda: not any(map(is_alive, processes)), seconds=10)
    assert limit.read_saved_steps() == [limit.step]
    assert not (limit.run_directory / "lease.json").exists()
    assert "1 paused" in run_command("bidaf.search", "status", limit.run_directory).stdout


def test_run_driver_killed_at_random_times_loses_no_results(tmp_path):
    result = kill_and_resume(tmp_path, kills=3, trials=6)
    assert result["trials"] == 6 and result["kills"] >= 2


WORKER_INFO_SCRIPT = """
import json, os, pathlib, sys
from benchmarks.fake_search import FakeTrialRunner, run_fake_search
from bidaf.search.executors.ray.executor import RayTuneExecutor

class InspectingRunner(FakeTrialRunner):
    def run_interval(self):
        import ray._raylet as ray
        uses_token = ray.get_authentication_mode() == ray.AuthenticationMode.TOKEN
        uv_runtime_env = os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"]
        worker_info = [os.getpid(), str(pathlib.Path.home()), uses_token, uv_runtime_env]
        return super().run_interval().model_copy(update={"host": json.dumps(worker_info)})

os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
run = run_fake_search(sys.argv[1], {"budget.trials": 12}, RayTuneExecutor(InspectingRunner))
print(*(trial.host for trial in run.trials), sep="\\n")
"""


def test_worker_under_one_core_affinity_is_reused_and_has_user_home_and_token(tmp_path):
    args = [sys.executable, "-c", WORKER_INFO_SCRIPT, tmp_path]
    result = subprocess.run(args, cwd=ROOT, capture_output=True, text=True)
    worker_infos = [json.loads(line) for line in result.stdout.splitlines()]
    assert len(worker_infos) == 12 and len({pid for pid, *_ in worker_infos}) == 1, result.stderr
    assert "1 fit at once" in result.stderr
    assert all(rest == [os.path.expanduser("~"), True, "0"] for _, *rest in worker_infos)


def test_run_resources_above_every_node_are_rejected(tmp_path):
    result = run_command(*SEARCH_ARGS, "resources.cpus=4096", cwd=tmp_path, expect=2)
    assert "no node has that" in result.stderr


def test_run_on_device_gpu_without_one_is_rejected_with_the_cause(tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": "-1"}
    result = run_command(*SEARCH_ARGS, "resources.device=gpu", env=env, cwd=tmp_path, expect=2)
    assert re.search(r"torch \S+ cannot use a GPU. \w+", result.stderr)


def test_run_first_trials_failing_exits_1_with_the_error(tmp_path):
    overrides = "train.max_context=1", "resources.concurrency=1"
    result = run_command(*SEARCH_ARGS, *overrides, cwd=tmp_path, expect=1)
    assert "The first 3 trials failed" in result.stderr and "No training question" in result.stderr


def test_train_on_a_terminal_displays_a_live_table(tmp_path):
    reader, terminal = pty.openpty()
    args = [sys.executable, "-m", "bidaf", "train", "fast", "--demo", "budget.epochs=1"]
    process = subprocess.Popen(
        args, cwd=tmp_path, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    )
    os.close(terminal)
    output = b""
    with pytest.raises(OSError):
        while chunk := os.read(reader, 4096):
            output += chunk
    assert process.wait() == 0 and b"\x1b[2K" in output and b"NLL" in output
