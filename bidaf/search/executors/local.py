"""Running trials one after another in this process."""

from bidaf.errors import UserError
from bidaf.search.controller import SearchController
from bidaf.search.executors.base import Executor
from bidaf.search.schedulers import Decision


class LocalExecutor(Executor):
    """The executor of `bidaf train`. It does not import Ray."""

    def run(self, controller: SearchController) -> None:
        thread_count = controller.state.config.resources.cpus
        try:
            while not controller.is_finished and (task := controller.get_next_task()):
                with self.open_runner(task, thread_count) as runner:
                    decision = Decision.CONTINUE
                    while decision == Decision.CONTINUE and not controller.is_finished:
                        controller.poll()
                        result = runner.run_interval()
                        decision = controller.on_trial_result(task.trial.number, result)
        except UserError as error:
            controller.abort(error)
