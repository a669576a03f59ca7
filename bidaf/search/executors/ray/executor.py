"""The executor of `bidaf-search run`."""

from bidaf.search.controller import SearchController
from bidaf.search.executors.base import Executor, RunnerFactory, open_trial_runner
from bidaf.search.executors.ray.session import open_ray_session


class RayTuneExecutor(Executor):
    """Runs trials on the Ray cluster at `address`, or on a private one."""

    def __init__(
        self, open_runner: RunnerFactory = open_trial_runner, address: str | None = None
    ) -> None:
        super().__init__(open_runner)
        self._address = address

    def run(self, controller: SearchController) -> None:
        with open_ray_session(self._address) as session:
            # Tune reads its environment variables on import, and the session sets them.
            from bidaf.search.executors.ray.tune import run_on_tune

            run_on_tune(controller, self.open_runner, session)
