import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from bidaf.search.config.presets import BUILTIN_SEARCH_PATHS
from tests.helpers import ROOT

CLUSTER_DIRECTORY, BIN_DIRECTORY = ROOT / "cluster", Path(sys.executable).parent


def read_launch_file(name):
    return YAML(typ="safe").load(CLUSTER_DIRECTORY / name)


@pytest.mark.parametrize("name", ["aws.yaml", "ssh.yaml"])
def test_launcher_config_matches_ray_schema_and_requires_auth(name):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(read_launch_file(name))
    validate_config(config)
    assert config["auth_mode"] == "token" and not config["head_setup_commands"]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]


def test_rayjob_requires_auth_and_matches_pinned_ray_version():
    job = read_launch_file("rayjob.yaml")["spec"]
    cluster = job["rayClusterSpec"]
    assert cluster["authOptions"] == {"mode": "token"}
    assert cluster["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()
    assert shlex.split(job["entrypoint"])[2] in BUILTIN_SEARCH_PATHS


def test_shell_scripts_pass_shellcheck():
    subprocess.run(
        [BIN_DIRECTORY / "shellcheck", *CLUSTER_DIRECTORY.glob("*.sh"), ROOT / ".ci/run"],
        check=True,
    )


def test_aws_head_policy_passes_the_workers_role_and_terminates_only_this_cluster():
    config = read_launch_file("aws.yaml")
    profiles = {
        name: node_type["node_config"]["IamInstanceProfile"]["Name"]
        for name, node_type in config["available_node_types"].items()
    }
    policy = json.loads((CLUSTER_DIRECTORY / "aws-head-policy.json").read_text())
    by_action = {str(statement["Action"]): statement for statement in policy["Statement"]}
    assert by_action["iam:PassRole"]["Resource"].endswith(f":role/{profiles['gpu']}")
    assert by_action["ec2:TerminateInstances"]["Condition"]["StringEquals"] == {
        "ec2:ResourceTag/ray-cluster-name": config["cluster_name"]
    }
    assert profiles["head"] != profiles["gpu"]


def test_image_has_the_programs_and_variables_that_the_launch_files_use():
    words = (CLUSTER_DIRECTORY / "Dockerfile").read_text().split()
    assert {"tmux", "rsync", "curl", "boto3", "NVIDIA_VISIBLE_DEVICES=all"} <= set(words)
    script = read_launch_file("aws.yaml")["worker_start_ray_commands"][-1].split()[2]
    assert f"cluster/{script}" in words and (CLUSTER_DIRECTORY / script).exists()


def test_ssh_config_uses_a_key_of_its_own():
    key_path = read_launch_file("ssh.yaml")["auth"]["ssh_private_key"]
    assert not Path(key_path).name.startswith("id_")
