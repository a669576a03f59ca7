"""The names of the files in a run directory."""

from pydantic import BaseModel

RUN_MANIFEST_FILE, PROGRESS_FILE = "run.json", "progress.json"
LEASE_FILE, LOCK_FILE = "lease.json", ".lock"
TRIALS_DIRECTORY, TRIAL_RECORD_FILE = "trials", "trial.json"
TEST_EVALUATIONS_DIRECTORY, REQUESTS_DIRECTORY = "test-looks", "requests"
# The files of a trial that the retention policy may delete.
CHECKPOINT_FILE_PREFIXES = "weights-", "log-probs-", "answers-", "resume."


class TrialLayout(BaseModel):
    """The paths of one trial's files, relative to the run directory."""

    number: int

    @property
    def directory(self) -> str:
        """The directory of all the trial's files."""
        return f"{TRIALS_DIRECTORY}/{self.number:04}"

    @property
    def record_path(self) -> str:
        """The trial's settings, state and learning curve."""
        return f"{self.directory}/{TRIAL_RECORD_FILE}"

    @property
    def output_path(self) -> str:
        """What the trial wrote to stdout and stderr."""
        return f"{self.directory}/output.log"

    @property
    def checkpoint_path(self) -> str:
        """The training state from which an unfinished trial resumes."""
        return f"{self.directory}/resume.safetensors"

    def get_weights_path(self, step: int) -> str:
        """Return the path of the averaged weights at `step`."""
        return f"{self.directory}/weights-{step}.safetensors"

    def get_log_probs_path(self, step: int) -> str:
        """Return the path of the dev log-probabilities at `step`."""
        return f"{self.directory}/log-probs-{step}.arrow"

    def get_answers_path(self, step: int) -> str:
        """Return the path of the dev predictions and their scores at `step`."""
        return f"{self.directory}/answers-{step}.arrow"
