"""The Ray actor that runs trials."""

import contextlib
import os
import signal
import socket
import traceback
from typing import Any

from ray import tune

from bidaf.runtime import cuda, preemption
from bidaf.search.executors.base import Runner
from bidaf.search.executors.ray._compat import list_draining_node_ids
from bidaf.search.executors.ray.nodes import NODE_ID_LABEL
from bidaf.search.executors.ray.slots import Slot
from bidaf.search.executors.ray.watchdog import WorkerAddress
from bidaf.settings import load_plugins
from bidaf.train.task import TrialTask


class WorkerPreemptedError(Exception):
    """A worker saved its trial's progress and stopped, on SIGTERM or because its node drains."""


class _SlotRequest(tune.PlacementGroupFactory):
    """The cores of a slot. Tune reuses an actor for an equal request, so the GPU counts too."""

    def __init__(self, slot: Slot) -> None:
        selector = {NODE_ID_LABEL: slot.node_id}
        super().__init__([{"CPU": slot.cpus}], bundle_label_selector=[selector])
        self.slot = slot

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SlotRequest) and self.slot == other.slot

    def __hash__(self) -> int:
        return hash(self.slot)


class TrialTrainable(tune.Trainable):
    """Reused from trial to trial, because importing torch takes seconds.

    Its config has `task` as JSON, the `slot`, and the factory `open_runner`.
    """

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        return _SlotRequest(config["slot"])

    def setup(self, config: dict[str, Any]) -> None:
        self._contexts = contextlib.ExitStack()
        self._runner: Runner | None = None
        self._has_sent_address = False
        # Ray's own handler exits in the middle of a training step.
        signal.signal(signal.SIGTERM, lambda *_: preemption.record_notice())

    def _open_runner(self) -> Runner:
        slot = self.config["slot"]
        os.environ["CUDA_VISIBLE_DEVICES"] = slot.gpu_id
        if slot.gpu_id:
            load_plugins()
            cuda.check_gpu()  # The runner would otherwise fall back to the CPU.
        task = TrialTask.model_validate_json(self.config["task"])
        return self._contexts.enter_context(self.config["open_runner"](task, slot.cpus))

    def _stop_if_preempted(self) -> None:
        if preemption.has_notice() or self.config["slot"].node_id in list_draining_node_ids():
            self.cleanup()
            raise WorkerPreemptedError

    def step(self) -> dict[str, Any]:
        """Run one interval. A trial's first call only returns the address, as imports can hang."""
        message = {"address": WorkerAddress.get_current(), "host": socket.gethostname()}
        if not self._has_sent_address:
            self._has_sent_address = True
            return message
        self._stop_if_preempted()
        if self._runner is None:
            try:
                self._runner = self._open_runner()
            except Exception as error:
                return message | {"setup_error": "".join(traceback.format_exception_only(error))}
        result = self._runner.run_interval()
        if preemption.has_notice():
            self.cleanup()  # Now, since the driver may be unable to make another call.
        return message | {"result": result.model_dump_json()}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        self._contexts.close()
