"""A search on Ray whose fake trials run until a test lets them end. Nothing here imports torch.

python -m tests.cluster.gated_search DIRECTORY [KEY=VALUE ...]
"""

import functools
import json
import os
import sys
import time
from pathlib import Path

import ray

from benchmarks.fake_search import FakeTrialRunner, run_fake_search
from bidaf.cli.program import run_cli
from bidaf.runs.schema import TrialResult
from bidaf.search.executors.ray import health_check, session
from bidaf.search.executors.ray.executor import RayTuneExecutor


class Gates:
    """The files through which a test and the trials communicate."""

    def __init__(self, directory):
        self.directory = Path(directory)
        self.run_directory, self.log_path = self.directory / "run", self.directory / "log"
        self.argv = "tests.cluster.gated_search", directory

    def open(self, *trial_numbers):
        """Let the trials `trial_numbers` end, or by default all."""
        for number in trial_numbers or ["all"]:
            (self.directory / f"open-{number}").touch()

    def is_open(self, trial_number):
        return any((self.directory / f"open-{name}").exists() for name in (trial_number, "all"))

    def record_event(self, kind, trial_number):
        event = {"kind": kind, "trial": trial_number, "pid": os.getpid()}
        event["node"] = ray.get_runtime_context().get_node_id()
        event["gpu"] = os.environ.get("CUDA_VISIBLE_DEVICES")
        with open(self.directory / "events", "a") as file:
            file.write(json.dumps(event) + "\n")

    def read_events(self, kind="start"):
        """Return where each runner started, or with `save`, where each was closed in order."""
        path = self.directory / "events"
        events = map(json.loads, path.read_text().splitlines() if path.exists() else [])
        return [event for event in events if event["kind"] == kind]

    def read_log(self):
        return self.log_path.read_text()


class GatedRunner(FakeTrialRunner):
    def __init__(self, directory, task, thread_count):
        super().__init__(task)
        self._gates, self._number = Gates(directory), task.trial.number
        self._gates.record_event("start", self._number)

    def __exit__(self, *exception):
        self._gates.record_event("save", self._number)

    def run_interval(self):
        if self._gates.is_open(self._number):
            return super().run_interval()
        time.sleep(0.3)
        return TrialResult()


def run(directory: str, *overrides: str) -> None:
    """Run the search in `directory`/run."""
    executor = RayTuneExecutor(functools.partial(GatedRunner, directory))
    run_fake_search(Gates(directory).run_directory, ["asha.enabled=false", *overrides], executor)


if __name__ == "__main__":
    sys.argv.insert(1, "run")
    # The tests of these timeouts shorten them.
    for module, name in (health_check, "WORKER_START"), (session, "CONNECT"):
        if seconds := os.environ.get(f"{name}_TIMEOUT_SECONDS"):
            setattr(module, f"{name}_TIMEOUT_SECONDS", float(seconds))
    run_cli("gated_search", {"run": run})
