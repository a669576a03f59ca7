"""Every use of Ray's private API. pyproject.toml caps Ray's version because of these."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def _disable_cluster_networking() -> Iterator[None]:
    """Ray reads the matching environment variable on import, which may have happened already."""
    from ray._private import ray_constants

    was_enabled, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_enabled


def init_private_cluster(temporary_directory: Path, memory_bytes: int, **options: Any) -> None:
    """Call `ray.init` for a new cluster on loopback, with its files in `temporary_directory`."""
    import ray

    with _disable_cluster_networking():
        ray.init("local", _temp_dir=str(temporary_directory), _memory=memory_bytes, **options)


def call_before_node_shutdown(callback: Callable[[list[int]], None]) -> None:
    """Make `ray.shutdown` pass the private cluster's process ids to `callback`.

    That happens after the driver has disconnected, and before Ray signals those processes.
    """
    from ray._private import worker

    node: Any = worker._global_node
    kill_all_processes = node.kill_all_processes

    def call_and_kill(**options: Any) -> None:
        callback([process.pid for _, process in node.live_processes()])
        kill_all_processes(**options)

    node.kill_all_processes = call_and_kill


def list_draining_node_ids() -> set[str]:
    """Return the nodes that have been given notice of preemption or of scale-down."""
    from ray._private.state import state

    return set(state.get_draining_nodes())


def get_free_resources_by_node() -> dict[str, dict[str, float]]:
    """Return the resources that no job has reserved, by node id."""
    from ray._private.state import available_resources_per_node

    return dict(available_resources_per_node())


def read_trial_error(tune_trial: Any) -> str:
    """Return the error of a failed Tune trial, which `get_error` finds only after a sync."""
    return Path(tune_trial.error_file).read_text().partition("\n")[2]  # After a header line.


def cancel_pending_trial(tune_controller: Any, tune_trial: Any) -> bool:
    """Stop a Tune trial that still waits for a new actor. Returns False for any other trial."""
    if tune_trial.status != tune_trial.PENDING or tune_trial in tune_controller._resetting_trials:
        return False
    if tune_trial in tune_controller._staged_trials:
        tune_controller._unstage_trial_with_resources(tune_trial)
    tune_controller.stop_trial(tune_trial)
    return True


class ActorRetention:
    """Retains the actor of a trial that stops, until the searcher has been asked for a successor.

    Tune itself discards that actor whenever a trial with other resources is starting, and otherwise
    retains it without limit, which prevents its node from being scaled down.
    """

    def __init__(self) -> None:
        self._requests: list[Any] = []

    def retain(self, tune_controller: Any, tune_trial: Any) -> None:
        """Call this before returning STOP for `tune_trial`."""
        self._requests.append(tune_trial.placement_group_factory)
        tune_controller._actor_cache.increase_max(self._requests[-1])

    def release_all(self, tune_controller: Any) -> None:
        """Let Tune discard, at the end of this step, each actor that no new trial takes."""
        tune_controller._actor_cache._may_keep_one = False
        while self._requests:
            tune_controller._actor_cache.decrease_max(self._requests.pop())
