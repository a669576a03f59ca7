import contextlib
import os
import re
import signal
import subprocess
import sys

import pytest

from benchmarks.faults import check_run_invariants
from bidaf.runs.reader import Run
from bidaf.search import train
from cluster.local import LocalCluster, find_free_port, kill_process_tree
from tests.cluster.gated_search import Gates
from tests.cluster.helpers import (
    HELD_SEARCH_ARGS,
    StepLimit,
    start_driver,
    terminate_process_trees,
)
from tests.cluster.hosts import PYTHONPATH
from tests.helpers import ROOT, read_best_weights, read_trials, run_command, wait_until

pytestmark = pytest.mark.ray
SEARCH_ARGS = "bidaf.search", "run", "fast", "--demo"
NODE_ENV = {"PYTHONPATH": PYTHONPATH, "RAY_worker_niceness": "0"}


def test_search_on_late_gpu_node_spreads_over_usable_gpus_and_saves_on_drain(tmp_path):
    gates = Gates(tmp_path)

    def wait_for_gpus(count):
        wait_until(lambda: len(gates.read_events()) == count, driver)
        return [event["gpu"] for event in sorted(gates.read_events(), key=lambda e: e["trial"])]

    with LocalCluster(has_dashboard=False, env=NODE_ENV) as cluster:
        cluster.env["FAULTY_GPUS"] = "5"
        cluster.add_node(cpus=1)
        env = cluster.env | {"BIDAF_PLUGINS": "tests.cluster.declared_gpus"}
        arguments = *gates.argv, "budget.trials=9", "resources.concurrency=3"
        with start_driver(*arguments, log=gates.log_path, env=env) as driver:
            assert wait_for_gpus(1) == [""]
            cluster.env["CUDA_VISIBLE_DEVICES"] = "4,5,6"
            gpu_node = cluster.add_node(cpus=8, gpus=3)
            assert sorted(wait_for_gpus(3)) == ["", "4", "6"]
            gates.open(0)
            assert wait_for_gpus(4)[-1] in ("4", "6")

            gpu_node.terminate()  # Kubernetes signals a container's first process.
            wait_until(lambda: gates.read_log().count("It was preempted") == 3, driver)
            wait_until(lambda: "Waiting up to 20 minute(s)" in gates.read_log(), driver)
            assert len(gates.read_events("save")) == len(gates.read_events()) == 4
            cluster.nodes[0].terminate()
            assert driver.wait(120) == 130
    assert "cannot use its GPU 5: It is declared faulty." in gates.read_log()
    assert "1/2 of a GPU; up to 3 run at once on 1 node(s)" in gates.read_log()
    assert not (gates.run_directory / "lease.json").exists()


@pytest.mark.parametrize("blocks_sigterm", [True, False])
def test_search_on_sigterm_to_all_processes_releases_lease_and_saves_if_ray_blocks_it(
    tmp_path, blocks_sigterm
):
    """The Slurm script blocks SIGTERM in Ray. Otherwise a raylet can kill its workers at once."""
    limit, log_path = StepLimit(tmp_path), tmp_path / "log"
    script = (
        "import bidaf.search.signals as s, bidaf.search.__main__ as m; "
        f"s.SAVE_TIMEOUT_SECONDS = {20 if blocks_sigterm else 3}; m.main()"
    )
    (tmp_path / "short_timeout.py").write_text(script)
    with contextlib.ExitStack() as stack:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] * blocks_sigterm)
        try:
            cluster = stack.enter_context(LocalCluster(has_dashboard=False, env=NODE_ENV))
            cluster.env |= limit.env
            cluster.add_node()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        arguments = "short_timeout", "run", *HELD_SEARCH_ARGS, "--out", limit.run_directory
        env = cluster.env | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
        with start_driver(*arguments, log=log_path, env=env) as driver:
            limit.wait_until_reached(1, driver)
            terminate_process_trees(driver, *reversed(cluster.nodes))
            assert driver.wait(120) == 130, log_path.read_text()
    assert limit.read_saved_steps() == [limit.step] or not blocks_sigterm
    assert not (limit.run_directory / "lease.json").exists()


def test_trial_after_node_loss_resumes_from_last_checkpoint(tmp_path):
    limit, log_path = StepLimit(tmp_path), tmp_path / "log"
    run_directory = limit.run_directory
    overrides = {"budget.epochs": 2, "objective": "nll"}
    expected_run = train("fast", overrides, out=tmp_path / "alone", demo=True)
    checkpoint_step = expected_run.trials[0].curve[1].step
    limit.set(checkpoint_step + 1)
    with LocalCluster(has_dashboard=False, env=NODE_ENV) as cluster:
        cluster.env |= limit.env
        first_node = cluster.add_node()
        arguments = [f"{key}={value}" for key, value in overrides.items()]
        arguments += ["--out", run_directory, "--address", cluster.address]
        env = {name: value for name, value in cluster.env.items() if name != "RAY_ADDRESS"}
        with start_driver(*SEARCH_ARGS, *arguments, log=log_path, env=env) as driver:
            limit.wait_until_reached(1, driver)
            kill_process_tree(first_node)
            previous_trials = read_trials(run_directory)
            assert previous_trials[0].state == "running"
            assert limit.read_saved_steps() == [checkpoint_step]
            limit.remove()
            cluster.add_node()
            assert driver.wait(300) == 0, log_path.read_text()
        expected_files = sorted(f"{key}.arrow" for key in previous_trials[0].assets.values())
        caches = map(cluster.get_cache_directory, range(3))
        cached_files = [sorted(path.name for path in cache.glob("assets/*")) for cache in caches]
        assert cached_files == [[], expected_files, expected_files]
    assert "resumes from its checkpoint" in log_path.read_text()
    assert "restarts from step 0" not in log_path.read_text()
    check_run_invariants(Run(run_directory), previous_trials)
    assert read_best_weights(Run(run_directory)) == read_best_weights(expected_run)


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as local_cluster:
        local_cluster.env["CUDA_VISIBLE_DEVICES"] = "99"  # No machine has that GPU.
        local_cluster.add_node(gpus=1)
        yield local_cluster


@pytest.mark.xdist_group("cluster")
def test_search_via_ray_job_submit_with_unusable_gpu_completes_on_the_cpu(cluster, tmp_path):
    env = cluster.env | {"RAY_ADDRESS": f"http://127.0.0.1:{cluster.dashboard_port}"}
    search_argv = [
        sys.executable,
        "-m",
        *SEARCH_ARGS,
        "budget.epochs=0.2",
        "--out",
        tmp_path / "run",
    ]
    process = run_command("ray.scripts.scripts", "job", "submit", "--", *search_argv, env=env)
    assert re.search("has no usable GPU.*It gets CPU trials only", process.stdout)
    assert [trial.state for trial in read_trials(tmp_path / "run")] == ["completed"]


@pytest.mark.xdist_group("cluster")
def test_search_with_wrong_token_is_rejected(cluster, tmp_path):
    process = run_command(
        *SEARCH_ARGS, env=cluster.env | {"RAY_AUTH_TOKEN": "wrong"}, cwd=tmp_path, expect=2
    )
    assert re.search("Cannot join.*token", process.stderr, re.S | re.I)


@pytest.mark.xdist_group("cluster")
def test_search_with_unshared_storage_is_rejected_before_any_trial(cluster, tmp_path):
    if not os.path.exists("/proc/self/cwd"):
        pytest.skip("requires Linux's /proc")
    # This path resolves differently in each process, which simulates a driver-local disk.
    process = run_command(
        *SEARCH_ARGS, "--out", "/proc/self/cwd/run", env=cluster.env, cwd=tmp_path, expect=2
    )
    assert "Give a shared disk or a URI" in process.stderr and not read_trials(tmp_path / "run")


@pytest.mark.xdist_group("cluster")
def test_search_with_node_version_mismatch_is_rejected(cluster, tmp_path):
    script = "import bidaf, bidaf.search.__main__ as m; bidaf.__version__ = '9.9'; m.main()"
    argv = [sys.executable, "-c", script, *SEARCH_ARGS[1:]]
    process = subprocess.run(
        argv, env=os.environ | cluster.env, cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 2 and "and this one 9.9" in process.stderr


@pytest.mark.xdist_group("cluster")
def test_search_on_device_gpu_with_unusable_gpu_is_rejected_with_the_cause(cluster, tmp_path):
    arguments = *SEARCH_ARGS, "resources.device=gpu", "--out", tmp_path
    process = run_command(*arguments, env=cluster.env, expect=2)
    assert re.search(r"has no usable GPU. torch \S+ cannot use a GPU. \w+", process.stderr)
    assert not read_trials(tmp_path)


@pytest.mark.xdist_group("cluster")
def test_search_with_no_suitable_node_is_rejected_after_wait_minutes(cluster, tmp_path):
    arguments = *SEARCH_ARGS, "resources.cpus=2", "resources.wait_minutes=0.03"
    process = run_command(*arguments, env=cluster.env, cwd=tmp_path, expect=2)
    assert "Waiting up to 0.03 minute(s)" in process.stderr
    assert re.search(r"Error: A trial needs 2 core.*is 1 core.*None joined", process.stderr)


@pytest.mark.parametrize(
    ("address", "cause"),
    [("127.0.0.1:{port}", "No connection in 1 s"), ("127.0.0.1", "Give the head node's HOST:PORT")],
)
def test_search_with_unreachable_address_is_rejected(tmp_path, address, cause):
    env = {"RAY_ADDRESS": address.format(port=find_free_port()), "CONNECT_TIMEOUT_SECONDS": "1"}
    process = run_command(*Gates(tmp_path).argv, env=env, cwd=ROOT, expect=2)
    assert f"Cannot join the Ray cluster at {env['RAY_ADDRESS']}: {cause}" in process.stderr


def test_local_script_runs_command_against_new_cluster(tmp_path):
    script = "import ray; ray.init(); print(ray.cluster_resources()['CPU'])"
    argv = [sys.executable, ROOT / "cluster/local.py", "--nodes", "2", "--cpus", "3", "--"]
    process = subprocess.run([*argv, sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.strip() == "6.0", process.stderr
