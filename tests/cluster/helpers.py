"""Starting searches that a test can hold, and signalling their processes."""

import contextlib

import psutil

from bidaf.storage.tensor_files import deserialize_arrays
from tests.helpers import ROOT, read_trials, start_process, wait_until

# No evaluation, and so no checkpoint, precedes the last step.
HELD_SEARCH_ARGS = "fast", "--demo", "budget.epochs=0.5", "train.eval_every=1"


@contextlib.contextmanager
def start_driver(module, *args, log, env, **options):
    """Yield the process of `python -m module`, and kill it on exit."""
    driver = start_process(module, *args, log=log, env=env, cwd=ROOT, **options)
    try:
        yield driver
    finally:
        driver.kill()
        driver.wait()


def terminate_process_trees(*roots):
    """Send SIGTERM to `roots` and all their descendants, as Slurm does, and return them all."""
    parents = [psutil.Process(root.pid) for root in roots]
    processes = [p for parent in parents for p in (parent, *parent.children(recursive=True))]
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    return processes


class StepLimit:
    """Sets the limit of the plugin `step_limit`, for processes that have `env`."""

    def __init__(self, directory):
        self.run_directory, self._path = directory / "my run", directory / "step-limit"
        self.env = {"BIDAF_PLUGINS": "tests.cluster.step_limit", "STEP_LIMIT_PATH": str(self._path)}
        self.set(3)

    def set(self, step):
        self.step = step
        self._path.with_suffix(".new").write_text(str(step))
        self._path.with_suffix(".new").replace(self._path)

    def remove(self):
        self.set(10**9)

    def wait_until_reached(self, trial_count, process=None):
        """Wait until `trial_count` trials are at the limit."""

        def count_held_trials():
            return len(list(self._path.parent.glob(f"held-{self.step}-*")))

        wait_until(lambda: count_held_trials() >= trial_count, process, seconds=600)

    def read_saved_steps(self):
        """Return the step of each trial's resume state, or None where it has none."""
        paths = [self.run_directory / t.checkpoint_path for t in read_trials(self.run_directory)]
        return [
            deserialize_arrays(path.read_bytes(), "state")["counters"][0] if path.exists() else None
            for path in paths
        ]
