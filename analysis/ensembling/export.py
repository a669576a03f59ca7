"""Writing an ensemble as one self-contained directory."""

from collections.abc import Sequence
from functools import cache

from analysis.ensembling.evaluation import EnsembleResult, select_ensemble
from analysis.ensembling.model_card import list_requirements, render_model_card
from analysis.ensembling.redaction import redact_asset, redact_settings, redact_vocabulary
from analysis.run_collection import RunCollection, RunLocations
from bidaf.data.overlap import pack_hashes
from bidaf.errors import UserError
from bidaf.inference.model_manifest import MODEL_MANIFEST_FILE, ModelManifest
from bidaf.log import get_logger
from bidaf.runs.layout import RUN_MANIFEST_FILE
from bidaf.storage.assets import Asset, AssetStore, compute_content_hash
from bidaf.storage.directory import Directory
from bidaf.storage.locations import PathOrUri
from bidaf.storage.outputs import check_not_reserved

logger = get_logger(__name__)

MODEL_CARD_FILE = "README.md"
_MODEL_SUBDIRECTORIES = ("assets", "weights")
_TEST_SCORE_NAMES = "test_untuned", "test"


def _load_existing_manifest(directory: Directory) -> ModelManifest | None:
    """Return the manifest of the model in `directory`, or None if there is none.

    Raise `UserError` if it contains anything but a model or an interrupted export.
    """
    if directory.exists(RUN_MANIFEST_FILE):
        raise UserError(f"{directory} is a run. Set --out to a separate directory.")
    check_not_reserved(directory.location)
    if directory.exists(MODEL_MANIFEST_FILE):
        directory.check_writable(MODEL_MANIFEST_FILE)
        return ModelManifest.load(directory)
    if entries := directory.list_unexpected_entries(_MODEL_SUBDIRECTORIES):
        raise UserError(
            f"{directory} is not a model, and contains {entries[0]}. Give another --out."
        )
    return None


def _list_model_files(model: ModelManifest) -> set[str]:
    keys = [key for member in model.members for key in member.assets.values()]
    weights_files = {member.weights_file for member in model.members}
    return weights_files | {f"assets/{key}.arrow" for key in [model.question_hashes, *keys] if key}


def _build_model(
    result: EnsembleResult,
) -> tuple[ModelManifest, dict[str, bytes], dict[str, Asset]]:
    """Return the model's manifest, its weights by file name and its assets by key."""
    weight_files: dict[str, bytes] = {}
    assets: dict[str, Asset] = {}

    def add_asset(asset: Asset) -> str:
        assets[key := compute_content_hash(asset.buffer)] = asset
        return key

    @cache
    def add_redacted_asset(store: AssetStore, role: str, key: str) -> str:
        return add_asset(redact_asset(role, store.get(key)))

    members, question_hashes = [], []
    for candidate, weight in result.predictions.weights.items():
        run, trial = candidate.trial_view.run, candidate.trial_view.trial
        member = redact_settings(run.build_ensemble_member(trial, candidate.evaluation))
        vocabulary = run.assets.get(member.assets["vocabulary"])
        vocabulary, weights = redact_vocabulary(member, vocabulary, candidate.weights)
        member.weight = weight
        member.weights_file = f"weights/{compute_content_hash(weights)}.safetensors"
        member.assets = {
            role: add_asset(vocabulary)
            if role == "vocabulary"
            else add_redacted_asset(run.assets, role, key)
            for role, key in member.assets.items()
        }
        weight_files[member.weights_file] = weights
        members.append(member)
        question_hashes.append(run.hash_training_questions(trial))
    model = ModelManifest(
        members=members,
        combine=result.combine,
        threshold=result.threshold,
        language=result.runs.language,
        synthetic=result.runs.synthetic,
        question_hashes=add_asset(pack_hashes(question_hashes)),
    )
    return model, weight_files, assets


def _add_test_scores(result: EnsembleResult, out: PathOrUri, model: ModelManifest) -> None:
    from bidaf.inference.predictor import Predictor

    split = result.runs.load_test_split(f"ensemble of {', '.join(result.members)}")
    spans = Predictor(out, manifest=model).predict_spans(split)
    for name, threshold in zip(_TEST_SCORE_NAMES, (None, result.threshold), strict=True):
        metrics = spans.compute_scores(split, threshold).aggregate_metrics()
        result.scores[name] = {"f1": metrics["f1"], "em": metrics["exact"]}


def _read_edited_card(directory: Directory, existing: ModelManifest | None) -> bytes | None:
    """Return the model card in `directory` if it was edited after `existing` was exported."""
    if not (existing and directory.exists(MODEL_CARD_FILE)):
        return None
    card = directory.read_bytes(MODEL_CARD_FILE)
    return card if card and compute_content_hash(card) != existing.card_hash else None


def export_ensemble(
    result: EnsembleResult, out: PathOrUri, *, test: bool = False, force: bool = False
) -> None:
    """Write the model to `out`. A repeated export retains the test scores and an edited card."""
    directory = Directory(out)
    existing = _load_existing_manifest(directory)
    model, weight_files, assets = _build_model(result)
    is_same_model = (
        existing and existing.model_copy(update={"scores": {}, "card_hash": None}) == model
    )
    if existing and not (is_same_model or force):
        raise UserError(
            f"{directory} contains a different model. Give another --out, or add --force."
        )
    edited_card = _read_edited_card(directory, existing)
    if not (is_same_model and edited_card):
        directory.check_writable(MODEL_CARD_FILE)
    for name, weights in weight_files.items():
        directory.write_bytes(name, weights)
    for asset in assets.values():
        AssetStore(directory).put(asset)
    if existing and is_same_model:
        result.scores |= {
            name: existing.scores[name] for name in _TEST_SCORE_NAMES if name in existing.scores
        }
    if test:
        _add_test_scores(result, out, model)
    card = render_model_card(result, model, assets).encode()
    model.scores, model.card_hash = result.scores, compute_content_hash(card)
    if edited_card and not is_same_model:
        backup_name = f"README.{compute_content_hash(edited_card)[:8]}.md"
        directory.write_bytes(backup_name, edited_card)
        logger.warning(
            f"The edited model card was saved as {backup_name}. Remove it before you share the "
            "model."
        )
    model.save(directory)
    if edited_card and is_same_model:
        logger.warning(
            f"{MODEL_CARD_FILE} was edited, so it was not overwritten. The current scores are in "
            f"{MODEL_MANIFEST_FILE}."
        )
    else:
        directory.write_bytes(MODEL_CARD_FILE, card)
    for name in _list_model_files(existing) - _list_model_files(model) if existing else ():
        directory.delete_file(name)
    for requirement in list_requirements(result, model):
        logger.info(requirement)


def ensemble(
    runs: RunLocations,
    out: PathOrUri | None = None,
    *,
    method: str | None = None,
    size: int | None = None,
    members: str | Sequence[object] = (),
    combine: str = "log_probability",
    test: bool = False,
    force: bool = False,
) -> EnsembleResult:
    """Select an ensemble and its no-answer threshold, score it out of fold, and export it.

    Selection uses the stored dev predictions of the 100 best checkpoints that have weights, so
    it runs no model. A corrupt checkpoint is excluded with a warning.

    Args:
        runs: A run (path, URI or `Run`), or a list of runs that have the same dev data.
        out: The directory for the self-contained model. By default nothing is written.
        method: `"ranked"` (the default) takes the number of top checkpoints that scores best,
            `"top"` takes the top `size`, and `"greedy"` is forward selection with replacement.
        size: The maximum number of members, from 1 to 50. The default is 8.
        members: The members, instead of `method` and `size`, as a list or a comma-separated
            string. Each is a trial, a preset, a variant, or one of the ensembles `E1` to `E6` of
            Levett and Ding. A preset or variant resolves to its lowest seed.
        combine: Whether to average the members' `"log_probability"` or `"probability"`.
        test: Also score the test split. This requires `out`, and each run records the evaluation.
        force: Overwrite a different model in `out`.

    Returns:
        An `EnsembleResult` with the `members`, `scores` and `verdict`.
    """
    collection = RunCollection(runs, pin_checkpoints=True).require_evaluated_trials()
    if out:  # Reject invalid arguments before the selection, which is slow.
        _load_existing_manifest(Directory(out))
    if test:
        collection.runs[0].load_split("test")
        if not out:
            raise UserError("test=True requires `out`, because it scores the exported model.")
    names = members.split(",") if isinstance(members, str) else map(str, members)
    member_names = [name.strip() for name in names if name.strip()]
    result = select_ensemble(
        collection, method=method, size=size, members=member_names, combine=combine
    )
    # Weights are read only for export. If any are corrupt, select again without that checkpoint.
    while out and not all(
        member.check_readable("weights") for member in result.predictions.weights
    ):
        result = select_ensemble(
            collection, method=method, size=size, members=member_names, combine=combine
        )
    if out:
        export_ensemble(result, out, test=test, force=force)
    return result
