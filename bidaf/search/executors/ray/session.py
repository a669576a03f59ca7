"""Starting a private Ray on loopback, or joining a cluster."""

import contextlib
import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from bidaf.errors import UserError
from bidaf.log import get_logger
from bidaf.runtime.allocation import detect_allocation
from bidaf.runtime.cuda import hides_all_gpus
from bidaf.search.executors.ray import _compat
from bidaf.settings import BACKEND_ENV_VAR, PLUGINS_ENV_VAR
from bidaf.storage.cache import CACHE_ENV_VAR, get_cache_directory

logger = get_logger(__name__)

_SESSION_ENV_VARS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints a banner even with verbose=0.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # The run directory is the only record.
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # The searcher limits them itself.
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}
LOOPBACK_ENV_VARS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
}
# Otherwise `ray.init` waits, without limit, for workers that may be unable to start.
_NO_PRESTART_ENV_VARS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
# One attempt to connect, of 30 s. Ray's 20 attempts take 13 minutes.
_JOIN_ENV_VARS = {"RAY_gcs_server_port_wait_time_s": "1", "RAY_py_gcs_connect_timeout_s": "20"}
_FORWARDED_ENV_VARS = {PLUGINS_ENV_VAR, BACKEND_ENV_VAR}
_AUTH_TOKEN = secrets.token_hex(32)  # One for the process, since Ray caches the first.
_MAX_TEMPORARY_ROOT_LENGTH = 25  # Ray's socket paths, below it, must fit in 107 bytes.
_OBJECT_STORE_BYTES = 100_000_000
_DRIVER_BYTES = 1_500_000_000  # Of a job's memory, for the driver and Ray's own processes.
CONNECT_TIMEOUT_SECONDS = 30.0


@dataclass(frozen=True)
class RaySession:
    """A connection to Ray."""

    temporary_directory: Path
    is_private: bool  # No node can join a private cluster.


@contextlib.contextmanager
def override_env_vars(values: dict[str, str]) -> Iterator[None]:
    """Set environment variables, and restore them on exit."""
    previous_values = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def create_isolated_home(directory: Path) -> dict[str, str]:
    """Make `directory` a home for Ray's processes, and return the variables that select it.

    Ray queries the cloud metadata address unless its home has a bootstrap config.
    """
    (directory / "ray_bootstrap_config.yaml").write_text("{}")
    return {"HOME": str(directory), "PYTHONUSERBASE": site.getuserbase()}


@contextlib.contextmanager
def _block_sigterm() -> Iterator[None]:
    """Defer SIGTERM, and restore its handler, which Ray replaces. New processes keep it blocked."""
    handler = signal.getsignal(signal.SIGTERM)
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is not handler:
            signal.signal(signal.SIGTERM, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def kill_process_trees(pids: list[int]) -> None:
    """Send SIGKILL to the processes `pids` and to their descendants."""
    processes = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            processes += [parent := psutil.Process(pid), *parent.children(recursive=True)]
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _start_cluster(temporary_directory: Path) -> None:
    worker_variables = {"HOME": str(Path.home()), CACHE_ENV_VAR: str(get_cache_directory())}
    allocation = detect_allocation()
    # Slurm sends SIGTERM to every process of a job, and Ray's must outlive the trials' last saves.
    variables = create_isolated_home(temporary_directory) | _NO_PRESTART_ENV_VARS
    with override_env_vars(variables), _block_sigterm():
        _compat.init_private_cluster(
            temporary_directory,
            memory_bytes=max(int(allocation.memory_bytes) - _DRIVER_BYTES, _OBJECT_STORE_BYTES),
            num_cpus=max(1, int(allocation.cpus)),
            # Ray otherwise counts the entries of that variable, and so takes `-1` for a GPU.
            num_gpus=0 if hides_all_gpus(os.environ.get("CUDA_VISIBLE_DEVICES")) else None,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env={"env_vars": worker_variables},
        )
        _compat.call_before_node_shutdown(kill_process_trees)


def _wait_for_port(address: str) -> None:
    """Return once `address` accepts a connection. Its head node may still be starting."""
    parts = urlsplit(f"//{address}")
    if not (parts.hostname and parts.port):
        raise ValueError("Give the head node's HOST:PORT, or auto.")
    deadline, has_logged = time.monotonic() + CONNECT_TIMEOUT_SECONDS, False
    while True:
        try:
            timeout = max(deadline - time.monotonic(), 1)
            socket.create_connection((parts.hostname, parts.port), timeout).close()
            return
        except OSError as error:
            if time.monotonic() > deadline:
                message = f"No connection in {CONNECT_TIMEOUT_SECONDS:g} s ({error})."
                raise ConnectionError(message) from error
        if not has_logged:
            logger.info(f"Waiting up to {CONNECT_TIMEOUT_SECONDS:g} s for Ray at {address}.")
        has_logged = True
        time.sleep(0.5)


def _join_cluster(address: str) -> None:
    import ray

    if address.startswith(("http://", "https://", "ray://")):
        raise UserError(
            f"{address} is not the head node's HOST:PORT. Start the search on the cluster: "
            "ray job submit --address http://HOST:8265 -- bidaf-search run ..."
        )
    variables = {name: os.environ[name] for name in os.environ.keys() & _FORWARDED_ENV_VARS}
    # `ray job submit` has set its own variables, and rejects one that is set twice.
    runtime_env = None if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else {"env_vars": variables}
    hint = f"Ray at {address} has not accepted the driver. Can this node start worker processes?"
    timer = threading.Timer(3 * CONNECT_TIMEOUT_SECONDS, logger.warning, [hint])
    timer.start()
    try:
        if address != "auto":
            _wait_for_port(address)
        with _block_sigterm():
            ray.init(
                address, log_to_driver=False, logging_level=logging.ERROR, runtime_env=runtime_env
            )
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise UserError(f"Cannot join the Ray cluster at {address}: {error}") from error
    finally:
        timer.cancel()


@contextlib.contextmanager
def open_ray_session(address: str | None) -> Iterator[RaySession]:
    """Connect to Ray for the duration of the context. The caller's own connection stays open."""
    address = address or os.environ.get("RAY_ADDRESS")
    is_private = address in (None, "", "local")
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    variables = dict(_SESSION_ENV_VARS)
    if is_private and not is_connected:
        token = os.environ.get("RAY_AUTH_TOKEN") or _AUTH_TOKEN
        variables |= LOOPBACK_ENV_VARS | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    elif not is_connected:
        variables |= _JOIN_ENV_VARS
    root = None if len(tempfile.gettempdir()) <= _MAX_TEMPORARY_ROOT_LENGTH else "/tmp"
    with (
        override_env_vars(variables),
        tempfile.TemporaryDirectory(prefix="bidaf", dir=root, ignore_cleanup_errors=True) as path,
    ):
        import ray

        if is_connected:
            yield RaySession(Path(path), is_private=False)
            return
        try:
            if is_private:
                _start_cluster(Path(path))
            else:
                _join_cluster(str(address))
            yield RaySession(Path(path), is_private)
        finally:
            ray.shutdown()
