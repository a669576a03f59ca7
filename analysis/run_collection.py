"""The trials of one or more runs, and the settings that they are grouped by."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bidaf.data.split import TokenizedSplit
from bidaf.errors import NoEvaluatedTrialError, UserError, suggest_closest_name
from bidaf.formatting import format_value
from bidaf.runs.reader import Run, describe_baseline
from bidaf.runs.schema import Evaluation, Trial
from bidaf.storage.locations import PathOrUri

RunLocations = PathOrUri | Iterable[PathOrUri]
INACTIVE_LABEL = "unused"  # The value of a setting that has no effect in a trial.
_OPTIONAL_COMPONENT_KEYS = ("model.subwords", "model.chars")  # Grouped as "with" or "without".
_FAILED_STATES = ("diverged", "failed")
_MIN_EPOCH_FRACTION = 0.8  # A truncated curve must extend to this fraction of the epoch limit.


@dataclass(frozen=True, eq=False)
class TrialView:
    """An evaluated trial, with its run and a name that is unique in its `RunCollection`."""

    run: Run
    trial: Trial
    name: str

    @cached_property
    def best_evaluation(self) -> Evaluation:
        """Return the evaluation of the trial's best checkpoint."""
        best = self.trial.get_best_evaluation(self.run.objective)
        assert best
        return best

    @property
    def status(self) -> str:
        """Return the trial's state, or "paused" if it is unfinished and has no worker."""
        return self.run.get_trial_status(self.trial)

    @cached_property
    def group_values(self) -> dict[str, Any]:
        """Return the trial's value for each key that trials can be grouped by."""
        search, settings = self.run.manifest.search, self.trial.settings
        values = {"run": self.run.name} | settings | self.trial.params
        if not search.space and len(search.points) == 1:
            values.setdefault("preset", search.name.removesuffix("-demo"))
        for key in _OPTIONAL_COMPONENT_KEYS:
            values[key] = "without" if settings[f"{key}.encoder"] == "none" else "with"
        return values

    def format_value(self, key: str) -> str:
        """Return the trial's value for `key` as a group label."""
        value = self.group_values.get(key, INACTIVE_LABEL)
        return "null" if value is None else format_value(value)


def _has_scheduled_length(trial: Trial) -> bool:
    """Return True if `trial` completed or stopped at a rung. A user may stop it between two."""
    return trial.state == "completed" or (
        trial.state == "stopped" and trial.curve[-1].rung is not None
    )


def _is_same_split(first_run: Run, second_run: Run, split_name: str) -> bool:
    """Compare only the columns that are scored, because the others differ between releases."""
    asset_keys = {run.manifest.assets.get(split_name) for run in (first_run, second_run)}
    if len(asset_keys) == 1 or None in asset_keys:
        return len(asset_keys) == 1
    first, second = first_run.load_split(split_name), second_run.load_split(split_name)
    return (
        first.question_ids == second.question_ids
        and first.contexts == second.contexts
        and first.questions == second.questions
        and first.answers == second.answers
        and first.language == second.language
        and np.array_equal(first.characters, second.characters)
    )


def _describe_dev_mismatch(first_run: Run, second_run: Run) -> str:
    first, second = first_run.load_split("dev"), second_run.load_split("dev")
    reason = (
        "their texts, answers or tokens differ (check data.language and the spaCy version)"
        if first.question_ids == second.question_ids
        else f"their question ids differ ({len(first):,} and {len(second):,} questions)"
    )
    return f"{first_run.directory} and {second_run.directory} have different dev data: {reason}."


class RunCollection:
    """Runs that were scored on the same dev data. `trial_views` ranks their evaluated trials."""

    def __init__(self, locations: RunLocations, *, pin_checkpoints: bool = False) -> None:
        locations = [locations] if isinstance(locations, str | os.PathLike) else list(locations)
        if not locations:
            raise UserError("At least one run directory is required.")
        runs_by_path = {
            os.path.realpath(run.directory.absolute): run for run in map(Run, locations)
        }
        self.runs = list(runs_by_path.values())
        first_run = self.runs[0]
        name_counts: Counter[str] = Counter()
        for run in self.runs:
            if not _is_same_split(first_run, run, "dev"):
                raise UserError(_describe_dev_mismatch(first_run, run))
            if pin_checkpoints:
                run.pin_checkpoints()
            name_counts[run.name] += 1
            run.name += f"~{name_counts[run.name]}" if name_counts[run.name] > 1 else ""
        self.objective, self.language = first_run.objective, first_run.language
        self.synthetic = any(run.synthetic for run in self.runs)
        self.is_adaptive = any(run.is_adaptive for run in self.runs)
        self.title = ", ".join(run.name for run in self.runs)
        self.title += " (synthetic data)" if self.synthetic else ""
        views = [
            TrialView(run, trial, self._format_trial_name(run, trial.number))
            for run in self.runs
            for trial in run.trials
            if trial.curve
        ]
        self.trial_views = sorted(
            views, key=lambda view: view.best_evaluation.get_sort_key(self.objective), reverse=True
        )

    def _format_trial_name(self, run: Run, trial_number: int) -> str:
        return f"{run.name}/{trial_number}" if len(self.runs) > 1 else str(trial_number)

    def describe_baseline(self) -> str:
        """Return a sentence with the no-answer baseline's F1, and a note if no trial beats it."""
        return describe_baseline(
            self.runs[0].no_answer_f1, [view.best_evaluation for view in self.trial_views]
        )

    def require_evaluated_trials(self) -> "RunCollection":
        """Return `self`, or raise `NoEvaluatedTrialError` if no trial has an evaluation."""
        if not self.trial_views:
            raise NoEvaluatedTrialError(f"No trial of {self.title} has been evaluated yet.")
        return self

    @cached_property
    def dev_split(self) -> TokenizedSplit:
        """Return the dev split that the runs share."""
        return self.runs[0].load_split("dev")

    def load_test_split(self, description: str) -> TokenizedSplit:
        """Return the test split, and record a test-set evaluation in each run."""
        split = self.runs[0].load_split("test")
        if not all(_is_same_split(self.runs[0], run, "test") for run in self.runs):
            raise UserError(f"{self.title} have different test data.")
        for run in self.runs:
            run.record_test_evaluation(description)
        return split

    def resolve_key(self, name: str) -> str:
        """Return the full key of the setting `name`, which may omit `model.` or `train.`."""
        valid_keys = {key for view in self.trial_views for key in view.group_values}
        for key in (name, f"model.{name}", f"train.{name}"):
            if key in valid_keys:
                return key
        raise UserError(
            f"No trial has the setting {name}. {suggest_closest_name(name, valid_keys)}"
        )

    def group_by(self, key: str) -> dict[str, list[TrialView]]:
        """Return the trials by their label for `key`. Numbers ascend; others are in trial order."""

        def get_sort_key(view: TrialView) -> tuple[float, int, int]:
            value = view.group_values.get(key)
            numeric_value = float(value) if isinstance(value, int | float) else float("-inf")
            return numeric_value, self.runs.index(view.run), view.trial.number

        groups: dict[str, list[TrialView]] = {}
        for view in sorted(self.trial_views, key=get_sort_key):
            groups.setdefault(view.format_value(key), []).append(view)
        return groups

    def list_varied_keys(self) -> list[str]:
        """Return the searched keys that have more than one value, and `run` for several runs.

        The seed is excluded: its values are replicates, and not settings to choose among.
        """
        keys = dict.fromkeys(key for view in self.trial_views for key in view.trial.params)
        keys.pop("train.seed", None)
        if len(self.runs) > 1:
            keys["run"] = None
        return [
            key for key in keys if len({view.format_value(key) for view in self.trial_views}) > 1
        ]

    def truncate_curves(
        self, epochs: float | None = None
    ) -> tuple[float, dict[TrialView, list[Evaluation]]]:
        """Return an epoch limit, and the truncated curve of each trial that reached it.

        The default limit is the length of the shortest finished trial. No stopped trial is then
        excluded, which would bias the result toward the groups that ASHA stopped most often.
        """
        healthy = [view for view in self.trial_views if view.trial.state not in _FAILED_STATES]
        finished = [view for view in healthy if _has_scheduled_length(view.trial)]
        epoch_limit = epochs or min(
            view.trial.curve[-1].epochs for view in finished or healthy or self.trial_views
        )
        # Evaluations occur at integer steps, so their epochs differ by up to one step.
        tolerance = max(
            view.best_evaluation.epochs / view.best_evaluation.step for view in self.trial_views
        )
        min_last_epoch = _MIN_EPOCH_FRACTION * epoch_limit - tolerance
        curves = {}
        for view in self.trial_views:
            curve = [point for point in view.trial.curve if point.epochs <= epoch_limit + tolerance]
            has_reached_limit = view.trial.curve[-1].epochs >= epoch_limit - tolerance
            if has_reached_limit and curve and curve[-1].epochs >= min_last_epoch:
                curves[view] = curve
        if not curves:
            raise UserError(f"No trial was evaluated at {epoch_limit:g} epochs.")
        return epoch_limit, curves
