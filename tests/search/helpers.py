"""Driving a controller with fake trials."""

from benchmarks.fake_search import FAKE_SEARCH_PATH, FakeTrialRunner
from bidaf.runs.schema import Evaluation
from tests.helpers import deliver_result, run_local_search


def make_evaluation(nll, f1=50, rung=0):
    """Return an evaluation after one epoch."""
    return Evaluation(
        step=1, examples=1, epochs=1, rung=rung, nll=nll, train_nll=nll, f1=f1, em=f1, avna=f1
    )


def run_scripted_search(output_directory, overrides, script):
    """Run the fake search with `script(controller)` as its executor, and return the run."""
    return run_local_search(output_directory, FAKE_SEARCH_PATH, overrides, script, demo=False)


def run_fake_task(controller, task):
    """Deliver fake results for `task` until its trial pauses or ends."""
    runner = FakeTrialRunner(task)
    while deliver_result(controller, task.trial.number, runner.run_interval()):
        pass


def run_next_task(controller):
    """Run the controller's next task, if it has one."""
    if task := controller.get_next_task():
        run_fake_task(controller, task)
