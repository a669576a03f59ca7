"""Ray's own autoscalers, which launch real nodes as processes of one test host."""

import json
import sys

import pytest
from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FAKE_HEAD_NODE_TYPE,
)

from bidaf.search.executors.ray.session import kill_process_trees
from tests.cluster.gated_search import Gates
from tests.cluster.hosts import open_hosts, require_programs
from tests.helpers import read_trials, wait_until

pytestmark = pytest.mark.ray
PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
RAYLET = "raylet/raylet "


def write_config(directory, worker_resources, max_workers, idle_timeout_minutes=60):
    """Write the config, which an autoscaler reads again at each update."""
    worker_type = {"resources": worker_resources | {"object_store_memory": 80_000_000}}
    config = {
        "cluster_name": "test",
        "max_workers": max_workers,
        "upscaling_speed": 10,
        "idle_timeout_minutes": idle_timeout_minutes,
        "provider": {
            "type": "external",
            "module": PROVIDER,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
        },
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "available_node_types": {
            FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": worker_type
            | {"node_config": {}, "max_workers": max_workers, "min_workers": 0},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    kinds = "initialization", "setup", "head_setup", "worker_setup"
    for kind in (*kinds, "head_start_ray", "worker_start_ray"):
        config[f"{kind}_commands"] = []
    (directory / "config.new").write_text(json.dumps(config))
    (directory / "config.new").replace(directory / "config.json")


def start_head(host, directory, version):
    """Start a head with no cores, like that of aws.yaml, and return the variables of a client."""
    env = {"RAY_ADDRESS": f"{host.address}:6379", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "t"}
    head_env = {
        "CURRENT_NODES_PATH": str(directory / "current-nodes"),
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": str(int(version == "v2")),
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_NODE_TYPE_NAME": FAKE_HEAD_NODE_TYPE,
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "500",
    }
    options = "--num-cpus=0", "--include-dashboard=false", "--object-store-memory=80000000"
    argv = "ray", "start", "--head", "--block", "--autoscaling-config=config.json", *options
    host.start(*argv, log=directory / "head.log", env=env | head_env | {"RAY_ADDRESS": ""})
    return env


@pytest.mark.parametrize(
    ("version", "worker_resources"),
    [("v1", {"CPU": 1}), ("v2", {"CPU": 1, "GPU": 1})],
    ids=["v1-cpu", "v2-gpu"],
)
def test_search_on_empty_cluster_grows_it_survives_node_loss_and_shrinks_it(
    tmp_path, version, worker_resources
):
    require_programs()
    gates = Gates(tmp_path)
    with open_hosts(tmp_path, "head") as (host,):
        write_config(tmp_path, worker_resources, max_workers=3)  # v1 may launch a spare node.
        env = start_head(host, tmp_path, version)
        env["BIDAF_PLUGINS"] = "tests.cluster.declared_gpus"
        argv = sys.executable, "-m", *gates.argv, "budget.trials=5", "resources.concurrency=3"
        driver = host.start(*argv, "resources.trials_per_gpu=1", log=gates.log_path, env=env)

        wait_until(lambda: len(gates.read_events()) == 3, driver, seconds=600)
        node_by_trial = {event["trial"]: event["node"] for event in gates.read_events()}
        assert len(set(node_by_trial.values())) == 3
        assert "Waiting up to 20 minute(s) for one to join" in gates.read_log()
        assert len(host.find_processes(RAYLET)) == 1 + 3

        (tmp_path / "current-nodes").write_text(" ".join(node_by_trial.values()))
        write_config(tmp_path, worker_resources, max_workers=4)
        kill_process_trees([find_raylet(host, node_by_trial[1]).pid])
        wait_until(lambda: "has bidaf 0.0.1, and this one" in gates.read_log(), driver)
        assert "It gets no trials." in gates.read_log()

        gates.open(1, 2, 3, 4)
        wait_until(lambda: len(gates.read_events("save")) == 4, driver)
        write_config(tmp_path, worker_resources, max_workers=4, idle_timeout_minutes=0.02)
        wait_until(lambda: len(host.find_processes(RAYLET)) == 1 + 1, driver)
        gates.open()
        assert driver.wait(120) == 0, gates.read_log()
    assert [trial.state for trial in read_trials(gates.run_directory)] == ["completed"] * 5
    assert "trial 1: Its worker on head died" in gates.read_log()
    events = gates.read_events()
    assert {event["node"] for event in events} == set(node_by_trial.values())
    assert {event["gpu"] for event in events} == {"0" if "GPU" in worker_resources else ""}


def find_raylet(host, node_id):
    (raylet,) = [
        process
        for process in host.find_processes(RAYLET)
        if process.environ()["RAY_CLOUD_INSTANCE_ID"] == node_id
    ]
    return raylet
