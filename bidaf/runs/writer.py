"""Changing a run directory. A record is written before the files that it supersedes are deleted."""

from bidaf.errors import UserError
from bidaf.inference.model_manifest import ModelManifest
from bidaf.runs.layout import CHECKPOINT_FILE_PREFIXES, PROGRESS_FILE, TRIALS_DIRECTORY
from bidaf.runs.lease import Lease
from bidaf.runs.reader import Run
from bidaf.runs.retention import list_retained_paths, retains_resume_state, select_trials_to_prune
from bidaf.runs.schema import Evaluation, SearchProgress, Trial
from bidaf.storage.directory import TEMP_FILE_SUFFIX
from bidaf.storage.locations import PathOrUri


class RunWriter:
    """The one writer of a run's records, which applies the retention policy after each.

    Opening a run deletes no weights: `keep_weights` is raised to the number that it has.
    """

    def __init__(self, location: PathOrUri, lease: Lease, keep_weights: int | None) -> None:
        self.run = Run(location)
        self.run.is_active = True
        self.run.stop_numbers = set()  # The controller applies those requests, and records that.
        self._directory, self._lease = self.run.directory, lease
        # The trials that have weights, by number, each with its best evaluation.
        self._with_weights = {
            trial.number: (trial, best)
            for trial, best in self.run.rank_trials()
            if self.run.has_weights(trial, best.step)
        }
        ended_count = sum(trial.state != "running" for trial, _ in self._with_weights.values())
        self.keep_weights = keep_weights and max(keep_weights, ended_count)
        self._model_weights_path: str | None = None

    def clear_trial(self, trial: Trial) -> None:
        """Delete what an earlier trial of this number left when its record was lost."""
        self._lease.check_ownership()
        for path in self._directory.list_file_sizes(trial.directory):
            self._directory.delete_file(path)

    def save_trial(self, trial: Trial) -> None:
        """Store a trial's record, and delete the checkpoints that it supersedes."""
        self._lease.check_ownership()
        self._directory.write_bytes(trial.record_path, trial.model_dump_json(indent=1).encode())
        if best := trial.get_best_evaluation(self.run.objective):
            self._with_weights[trial.number] = trial, best
        self._apply_retention([trial])

    def _apply_retention(self, changed_trials: list[Trial]) -> None:
        ranked = sorted(
            self._with_weights.values(),
            key=lambda pair: (pair[1].get_sort_key(self.run.objective), -pair[0].number),
            reverse=True,
        )
        for trial, best in ranked:
            if self._directory.exists(trial.get_weights_path(best.step)):
                self._save_model_manifest(trial, best)
                break
        pruned_trials = select_trials_to_prune([trial for trial, _ in ranked], self.keep_weights)
        for trial in pruned_trials:
            del self._with_weights[trial.number]
        for trial in changed_trials + pruned_trials:
            self._delete_superseded_files(trial)

    def _save_model_manifest(self, trial: Trial, best: Evaluation) -> None:
        """Make the run usable as a model, with the checkpoint `best`."""
        if self._model_weights_path != trial.get_weights_path(best.step):
            ModelManifest(
                members=[self.run.build_ensemble_member(trial, best)],
                threshold=best.threshold or 0.0,
                language=self.run.language,
                synthetic=self.run.synthetic,
                scores=best.model_dump(include={"f1", "em", "tuned_f1", "tuned_em"}),
            ).save(self._directory)
            self._model_weights_path = trial.get_weights_path(best.step)

    def _delete_superseded_files(self, trial: Trial) -> None:
        with_weights = trial.number in self._with_weights
        retained = list_retained_paths(trial, self.run.objective, with_weights=with_weights)
        retained += [trial.checkpoint_path] if retains_resume_state(trial) else []
        for name in self._directory.list_entries(trial.directory):
            path = f"{trial.directory}/{name}"
            if name.startswith(CHECKPOINT_FILE_PREFIXES) and path not in retained:
                self._directory.delete_file(path)

    def delete_unreferenced_files(self) -> None:
        """Delete incomplete writes and superseded checkpoints. No worker may be running."""
        self._lease.check_ownership()
        directories = f"{TRIALS_DIRECTORY}/", "assets/"
        for path in self._directory.list_file_sizes():
            if path.endswith(TEMP_FILE_SUFFIX) and path.startswith(directories):
                self._directory.delete_file(path)
        self._apply_retention(self.run.trials)

    def delete_stop_request(self, trial_number: int) -> None:
        """Delete the request to stop a trial, once its record shows that it has ended."""
        self._lease.check_ownership()
        self.run.requests.delete_stop(trial_number)

    def save_progress(self, progress: SearchProgress) -> None:
        """Store `progress.json`."""
        self._lease.check_ownership()
        self._directory.write_json(PROGRESS_FILE, progress.model_dump())
        self.run.progress = progress


def prune(location: PathOrUri, keep: int) -> int:
    """Delete the weights of all but the best trials. Their curves and scores stay.

    Args:
        location: The run directory, a path or a URI.
        keep: How many trials retain their weights.

    Returns:
        The number of bytes freed.
    """
    if keep < 1:
        raise UserError(f"keep must be at least 1; got {keep}.")
    directory = Run(location).directory
    lease = Lease(directory)
    try:
        initial_bytes = sum(directory.list_file_sizes(TRIALS_DIRECTORY).values())
        writer = RunWriter(location, lease, keep)
        writer.keep_weights = keep
        writer.delete_unreferenced_files()
        return initial_bytes - sum(directory.list_file_sizes(TRIALS_DIRECTORY).values())
    finally:
        lease.release()
