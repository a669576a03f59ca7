"""Run a command against a multi-node Ray cluster on this machine's loopback interface.

python cluster/local.py --nodes 3 -- bidaf-search run embeddings --demo
"""

import argparse
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bidaf.search.executors.ray.session import (
    LOOPBACK_ENV_VARS,
    create_isolated_home,
    kill_process_trees,
)
from bidaf.storage.cache import CACHE_ENV_VAR

_START_TIMEOUT_SECONDS = 180
_NODE_STARTED_LOG_TEXT = "Ray runtime started"
# Ray's CLI, patched: it otherwise rejects a second node, or binds it to the external IP address.
_LOOPBACK_RAY_CLI_SCRIPT = (
    "from ray._private import ray_constants, services; from ray.scripts.scripts import main; "
    "ray_constants.ENABLE_RAY_CLUSTER = True; "
    "services.get_node_ip_address = lambda address=None: '127.0.0.1'; main()"
)


def find_free_port() -> int:
    """Return a loopback TCP port that is currently unused."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def kill_process_tree(process: subprocess.Popen) -> None:
    """SIGKILL `process` and its descendants, which simulates the loss of their machine."""
    kill_process_trees([process.pid])
    process.wait()


class LocalCluster:
    """Starts a head node, which runs no trials, on entry. Kills all nodes on exit."""

    def __init__(self, has_dashboard: bool = True, env: dict[str, str] | None = None) -> None:
        self._has_dashboard = has_dashboard  # Only `ray job submit` needs it.
        self._temp_directory = tempfile.TemporaryDirectory(prefix="ray", dir="/tmp")
        self.directory = Path(self._temp_directory.name)
        self.nodes: list[subprocess.Popen] = []
        self.address, self.dashboard_port = f"127.0.0.1:{find_free_port()}", find_free_port()
        # The environment variables of the nodes, which a client also requires to connect.
        self.env = LOOPBACK_ENV_VARS | {
            **(env or {}),
            "RAY_ADDRESS": self.address,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
        }

    def get_cache_directory(self, node_index: int) -> Path:
        """Return a node's asset cache. Each node has its own, as separate machines do."""
        return self.directory / f"cache{node_index}"

    def _start_node(self, *options: str) -> subprocess.Popen:
        node_index = len(self.nodes)
        env = self.env | create_isolated_home(self.directory)
        env[CACHE_ENV_VAR] = str(self.get_cache_directory(node_index))
        command = [
            sys.executable,
            "-u",
            "-c",
            _LOOPBACK_RAY_CLI_SCRIPT,
            "start",
            "--block",
            *options,
        ]
        command += ["--node-ip-address=127.0.0.1", "--object-store-memory=100000000"]
        # Port 0 lets the OS assign the ports, so that nodes on one machine do not collide.
        command += ["--min-worker-port=0", "--max-worker-port=0"]
        command += [f"--dashboard-agent-listen-port={find_free_port()}"]
        log_path = self.directory / f"node{node_index}.log"
        with log_path.open("w") as log_file:
            node = subprocess.Popen(
                command,
                env=os.environ | env,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
            )
        self.nodes.append(node)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while _NODE_STARTED_LOG_TEXT not in log_path.read_text():
            if node.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Node {node_index} did not start:\n{log_path.read_text()}")
            time.sleep(0.1)
        return node

    def add_node(self, cpus: int = 1, gpus: int = 0) -> subprocess.Popen:
        """Start a worker node that declares `cpus` and `gpus`, and return its process."""
        return self._start_node(
            f"--address={self.address}", f"--num-cpus={cpus}", f"--num-gpus={gpus}"
        )

    def __enter__(self) -> "LocalCluster":
        try:
            self._start_node(
                *("--head", "--num-cpus=0", "--num-gpus=0", f"--temp-dir={self.directory}"),
                f"--port={self.address.partition(':')[2]}",
                f"--include-dashboard={self._has_dashboard}",
                f"--dashboard-port={self.dashboard_port}",
                f"--ray-client-server-port={find_free_port()}",
            )
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info: object) -> None:
        for node in reversed(self.nodes):
            if node.poll() is None:
                kill_process_tree(node)
        self._temp_directory.cleanup()


def main() -> int:
    """Start the cluster, run the command, and return its exit code."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=3, help="number of worker nodes")
    parser.add_argument("--cpus", type=int, default=1, help="CPUs that each node declares")
    parser.add_argument("--gpus", type=int, default=0, help="GPUs that each node declares")
    parser.add_argument(
        "command", nargs="+", help="the command, run with RAY_ADDRESS and RAY_AUTH_TOKEN set"
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with LocalCluster() as cluster:
        for _ in range(arguments.nodes):
            cluster.add_node(arguments.cpus, arguments.gpus)
        print(f"{arguments.nodes} worker node(s) started at {cluster.address}", file=sys.stderr)
        client = subprocess.Popen(
            arguments.command, env=os.environ | cluster.env, start_new_session=True
        )
        try:
            return client.wait()
        except KeyboardInterrupt:
            client.terminate()  # Keep the nodes running until the trials have checkpointed.
            return client.wait()


if __name__ == "__main__":
    sys.exit(main())
