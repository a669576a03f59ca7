"""Converting search spaces and trials to Optuna's types. Choices become string labels."""

import difflib
import inspect
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from bidaf.errors import UserError
from bidaf.runs.search_config import Distribution
from bidaf.search.space import to_canonical_json
from bidaf.settings import FlatConfig


def _to_label(choice: Any) -> str:
    return choice if isinstance(choice, str) else to_canonical_json(choice)


def _convert_distribution(distribution: Distribution) -> BaseDistribution:
    if distribution.kind == "choice":
        return CategoricalDistribution([_to_label(choice) for choice in distribution.values])
    distribution_class: Any = IntDistribution if distribution.kind == "int" else FloatDistribution
    return distribution_class(*distribution.values, log=distribution.log)


def suggest_value(trial: optuna.Trial, key: str, distribution: Distribution) -> Any:
    """Return the value that Optuna's `trial` samples for `key`."""
    if distribution.kind == "choice":
        choices = {_to_label(choice): choice for choice in distribution.values}
        return choices[trial.suggest_categorical(key, list(choices))]
    suggest: Any = trial.suggest_int if distribution.kind == "int" else trial.suggest_float
    return suggest(key, *distribution.values, log=distribution.log)


def create_frozen_trial(
    space: dict[str, Distribution], params: FlatConfig, **fields: Any
) -> optuna.trial.FrozenTrial:
    """Return an Optuna trial with those of `params` that lie in `space`, and with `fields`."""
    labels = {
        key: _to_label(value) if space[key].kind == "choice" else value
        for key, value in params.items()
        if key in space and space[key].contains(value)
    }
    distributions = {key: _convert_distribution(space[key]) for key in labels}
    return optuna.trial.create_trial(params=labels, distributions=distributions, **fields)


def silence_optuna() -> None:
    """Make Optuna log only warnings."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)


def create_study(**options: Any) -> optuna.Study:
    """Return a study that maximizes, and that logs only warnings."""
    silence_optuna()
    return optuna.create_study(direction="maximize", **options)


def create_optuna_sampler(name: str, options: FlatConfig, seed: int) -> optuna.samplers.BaseSampler:
    """Return `optuna.samplers.NAME(**options)`. Raises UserError for a bad name or option."""
    names = {
        export.lower(): export
        for export in optuna.samplers.__all__
        if export.endswith("Sampler") and not export.startswith("Base")
    }
    if name.lower() not in names:
        # Without the suffix that all names share, which would dominate their similarity.
        stems = {key.removesuffix("sampler"): export for key, export in names.items()}
        matches = difflib.get_close_matches(name.lower().removesuffix("sampler"), stems, 1, 0.5)
        valid_names = ", ".join(sorted(names.values()))
        hint = f"Did you mean {stems[matches[0]]}?" if matches else f"Valid: {valid_names}."
        raise UserError(f"Optuna has no sampler {name}. {hint}")
    sampler_class = getattr(optuna.samplers, names[name.lower()])
    defaults = {"seed": seed} if "seed" in inspect.signature(sampler_class).parameters else {}
    try:
        return sampler_class(**defaults | options)
    except (TypeError, ValueError) as error:
        raise UserError(f"sampler_options: {error}") from error
