"""Checking that a node can start a worker, and has this release, the plugins and the storage."""

import socket
import time
import types
import uuid
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import bidaf
from bidaf.log import get_logger
from bidaf.runs.layout import TRIALS_DIRECTORY
from bidaf.runs.provenance import compute_source_hash
from bidaf.storage.directory import TEMP_FILE_SUFFIX, Directory

logger = get_logger(__name__)

# A worker's imports can take minutes on a network file system, or on a busy machine.
WORKER_START_TIMEOUT_SECONDS = 300.0
_MAX_CAUSE_CHARACTERS = 1000


def format_ray_error(error: object) -> str:
    """Return the end of one of Ray's error texts, on one line."""
    return " ".join(str(error).split())[-_MAX_CAUSE_CHARACTERS:]


def is_ready(reference: Any) -> bool:
    """Return True if the task of `reference` has returned or failed."""
    return bool(ray.wait([reference], timeout=0)[0])


def _probe_node(run_location: str, marker_path: str, token: bytes) -> dict[str, str]:
    """Run on a node. It imports in its body, so that a missing package is returned as an error."""
    result = {}
    try:
        import bidaf

        result["version"] = bidaf.__version__  # First, as other releases have other modules.
        from bidaf.runs.provenance import compute_source_hash
        from bidaf.settings import load_plugins
        from bidaf.storage.directory import Directory

        result["source_hash"] = compute_source_hash()
        load_plugins()
        directory = Directory(run_location)
        if not directory.exists(marker_path) or directory.read_bytes(marker_path) != token:
            error_text = f"cannot see {run_location}. Give a shared disk or a URI as --out"
            return result | {"error": error_text}
        directory.write_bytes(marker_path, token)
    except Exception as error:
        return result | {"error": f"cannot run trials: {error}"}
    return result


class HealthCheck:
    """A check of one node, which runs in the background from its construction."""

    def __init__(self, node_id: str, node_name: str, directory: Directory) -> None:
        self._node_name, self._directory = node_name, directory
        self._marker_path = f"{TRIALS_DIRECTORY}/.probe-{uuid.uuid4().hex}{TEMP_FILE_SUFFIX}"
        self._deadline = time.monotonic() + WORKER_START_TIMEOUT_SECONDS
        token = uuid.uuid4().bytes
        directory.write_bytes(self._marker_path, token)
        # A copy without its module is pickled by value, and so runs where bidaf is not installed.
        probe = types.FunctionType(_probe_node.__code__, {}, "probe")
        # max_calls=1: a plugin may initialize CUDA, after which no trial could select its GPU.
        task: Any = ray.remote(num_cpus=0, max_retries=2, max_calls=1)(probe)
        self._reference = task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)
        ).remote(directory.absolute, self._marker_path, token)

    @property
    def is_finished(self) -> bool:
        """Whether the node has answered, or the timeout has expired."""
        return is_ready(self._reference) or time.monotonic() > self._deadline

    def collect_error(self) -> str | None:
        """Return why the node cannot run trials, as the predicate of a sentence, or None."""
        self._directory.delete_file(self._marker_path)
        if not is_ready(self._reference):
            ray.cancel(self._reference)
            return (
                f"started no worker process in {WORKER_START_TIMEOUT_SECONDS:g} s. Check its "
                "Python installation, its process limit, and raylet.err among Ray's logs"
            )
        try:
            result = ray.get(self._reference)
        except ray.exceptions.RayError as error:
            return f"cannot start a worker process: {format_ray_error(error)}"
        if result.get("version", bidaf.__version__) != bidaf.__version__:
            return f"has bidaf {result['version']}, and this one {bidaf.__version__}"
        if "error" not in result and result["source_hash"] != compute_source_hash():
            logger.warning(
                f"The node {self._node_name} has different source code than {socket.gethostname()}."
            )
        return result.get("error")
