"""A recorded trial as a search file, with which `bidaf train` reproduces it."""

import json
from pathlib import Path

from bidaf.errors import NoEvaluatedTrialError
from bidaf.model.plugins import list_plugin_components
from bidaf.runs.reader import Run
from bidaf.runs.schema import Evaluation, Trial
from bidaf.settings import PLUGINS_ENV_VAR, FlatConfig
from bidaf.storage.locations import PathOrUri


def rank_evaluated_trials(run: Run) -> list[tuple[Trial, Evaluation]]:
    """Return `run.rank_trials()`. Raises NoEvaluatedTrialError if that is empty."""
    if ranked := run.rank_trials():
        return ranked
    raise NoEvaluatedTrialError(f"No trial of {run.directory} has been evaluated yet.")


def build_shared_config(run: Run) -> FlatConfig:
    """Return the keys, other than a trial's own settings, on which the results of `run` depend."""
    search = run.manifest.search
    return {
        "base": None,
        "data": search.data.model_dump(),
        "vectors": search.vectors,
        "objective": search.objective,
        "budget.epochs": search.budget.epochs,
        "rungs": run.manifest.rungs,  # The best checkpoint is one of those that were evaluated.
        "resources.device": search.resources.device,
        "resources.cpus": search.resources.cpus,  # The thread count changes the rounding.
    }


def format_trial_config(run: Run, trial: Trial) -> str:
    """Return the YAML file of `trial`. It names paths in the home directory with `~`."""
    config = build_shared_config(run) | trial.settings
    vector_names = trial.settings["model.words.vectors"]
    config["vectors"] = {k: source for k, source in config["vectors"].items() if k in vector_names}
    comments = [f"Trial {trial.number} of {json.dumps(run.name)}."]
    if trial.state != "completed":
        comments.append("It did not reach budget.epochs. This file trains it to the end.")
    if components := list_plugin_components(trial.settings):
        comments.append(f"It needs {PLUGINS_ENV_VAR} for {json.dumps(sorted(components))}.")
    lines = [f"# {comment}\n" for comment in comments]
    lines += [f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in config.items()]
    return "".join(lines).replace(f'"{Path.home()}/', '"~/').replace(f":{Path.home()}/", ":~/")


def export_config(run: PathOrUri, trial: int | None = None) -> str:
    """Return a search file that `train` runs to a trial's result, on the same kind of processor.

    Args:
        run: The run directory, a path or a URI.
        trial: The trial's number. The default is the best trial.

    Returns:
        The file's text. It has every setting, so it does not depend on any preset.
    """
    recorded = Run(run)
    record = rank_evaluated_trials(recorded)[0][0] if trial is None else recorded.read_trial(trial)
    return format_trial_config(recorded, record)
