"""The checkpoints that can be members of an ensemble."""

import itertools
from dataclasses import dataclass
from functools import cached_property

from analysis.run_collection import RunCollection, TrialView
from bidaf.errors import CorruptFileError, UserError, suggest_closest_name
from bidaf.inference.decoding import SpanLogProbs, SpanPredictions
from bidaf.log import get_logger
from bidaf.runs.retention import list_retained_evaluations
from bidaf.runs.schema import Evaluation
from bidaf.storage.assets import Asset

logger = get_logger(__name__)

_E4_PRESETS = ("w2v-glove", "char-lstm", "char-2gru")
# The ensembles of Levett and Ding.
PAPER_ENSEMBLES = {
    "E1": ("w2v-glove", "char-lstm"),
    "E2": ("w2v-glove", "char-2gru"),
    "E3": ("char-lstm", "char-2gru"),
    "E4": _E4_PRESETS,
    "E5": (*_E4_PRESETS, "w2v-glove-char"),
    "E6": (*_E4_PRESETS, "w2v-glove-char", "char-1gru", "char-3gru"),
}
MAX_CANDIDATES = 100


@dataclass(frozen=True, eq=False)
class Candidate:
    """One checkpoint of a trial. Its files are loaded on first use."""

    trial_view: TrialView
    evaluation: Evaluation

    @property
    def is_best_checkpoint(self) -> bool:
        """Return True for the trial's best checkpoint, and False for another snapshot."""
        return self.evaluation is self.trial_view.best_evaluation

    @property
    def name(self) -> str:
        """Return the trial's name, followed by `@STEP` unless this is its best checkpoint."""
        suffix = "" if self.is_best_checkpoint else f"@{self.evaluation.step}"
        return self.trial_view.name + suffix

    @property
    def has_weights(self) -> bool:
        """Return True if the run has retained the checkpoint's weights."""
        return self.trial_view.run.has_weights(self.trial_view.trial, self.evaluation.step)

    @cached_property
    def _answers_asset(self) -> Asset:
        path = self.trial_view.trial.get_answers_path(self.evaluation.step)
        return self.trial_view.run.load_asset(path)

    @property
    def spans(self) -> SpanPredictions:
        """Return the stored dev spans."""
        return SpanPredictions.from_asset(self._answers_asset)

    @property
    def max_answer(self) -> int:
        """Return the maximum answer length, in tokens, that `spans` was decoded with."""
        return int(self._answers_asset.meta["max_answer"])

    @cached_property
    def log_probs(self) -> SpanLogProbs:
        """Return the stored dev log-probabilities."""
        path = self.trial_view.trial.get_log_probs_path(self.evaluation.step)
        return SpanLogProbs.from_asset(self.trial_view.run.load_asset(path))

    @cached_property
    def weights(self) -> bytes:
        """Return the content of the safetensors file."""
        path = self.trial_view.trial.get_weights_path(self.evaluation.step)
        return self.trial_view.run.read_weights(path)

    def check_readable(self, *attributes: str) -> bool:
        """Return True if `attributes` load. A corrupt checkpoint is excluded from then on."""
        corrupt_checkpoints = self.trial_view.run.corrupt_checkpoints
        key = self.trial_view.trial.number, self.evaluation.step
        if key not in corrupt_checkpoints:
            try:
                for attribute in attributes:
                    getattr(self, attribute)
            except CorruptFileError as error:
                corrupt_checkpoints.add(key)
                logger.warning(f"{error} Trial {self.name} is excluded.")
        return key not in corrupt_checkpoints


def _list_checkpoints(runs: RunCollection) -> list[Candidate]:
    return [
        Candidate(view, evaluation)
        for view in runs.trial_views
        for evaluation in list_retained_evaluations(view.trial, view.run.objective)
    ]


def list_top_candidates(runs: RunCollection) -> list[Candidate]:
    """Return up to `MAX_CANDIDATES` readable checkpoints that have weights, best first."""
    retained = [candidate for candidate in _list_checkpoints(runs) if candidate.has_weights]
    retained.sort(key=lambda candidate: candidate.evaluation.get_sort_key("f1"), reverse=True)
    readable = (
        candidate for candidate in retained if candidate.check_readable("spans", "log_probs")
    )
    if not (candidates := list(itertools.islice(readable, MAX_CANDIDATES))):
        cause = "The checkpoints are corrupt." if retained else "They were pruned or deleted."
        raise UserError(f"No trial of {runs.title} has usable weights. {cause}")
    return candidates


def find_candidates_by_name(runs: RunCollection, names: list[str]) -> list[Candidate]:
    """Return the checkpoints for `names`: trials, presets, variants, or E1 to E6.

    A preset or variant resolves to its lowest seed. Its best seed would bias the dev score.
    """
    checkpoints = _list_checkpoints(runs)
    candidates_by_name = {candidate.name: candidate for candidate in checkpoints}
    checkpoints.sort(key=lambda candidate: candidate.trial_view.trial.settings["train.seed"])
    for candidate in checkpoints:
        group_values = candidate.trial_view.group_values
        for key in ("preset", "variant"):
            if key in group_values and candidate.is_best_checkpoint:
                candidates_by_name.setdefault(group_values[key], candidate)
    member_names = [
        member for name in names for member in PAPER_ENSEMBLES.get(name.upper(), [name])
    ]
    for name in member_names:
        if name not in candidates_by_name:
            suggestion = suggest_closest_name(name, candidates_by_name)
            raise UserError(f"{runs.title} has no trial or preset {name}. {suggestion}")
        candidate = candidates_by_name[name]
        if not candidate.has_weights:
            raise UserError(f"The weights of trial {candidate.name} have been pruned.")
        if not candidate.check_readable("spans", "log_probs"):
            raise UserError(f"The checkpoint of trial {candidate.name} is corrupt.")
    return [candidates_by_name[name] for name in member_names]
