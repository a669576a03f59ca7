"""Statistics of prepared splits, and warnings about their labels and their overlap."""

import itertools
from collections.abc import Mapping

import numpy as np

from bidaf.data.overlap import find_shared_ids
from bidaf.data.split import UNALIGNED_INDEX, TokenizedSplit
from bidaf.data.windows import make_training_windows
from bidaf.errors import format_first_items


def _compute_trainable_mask(split: TokenizedSplit, window_size: int) -> np.ndarray:
    """Return a mask of the questions that have a training window of `window_size` tokens."""
    questions = np.arange(len(split))
    return np.isin(questions, make_training_windows(split, questions, window_size).question)


def find_data_warnings(
    splits: Mapping[str, TokenizedSplit],
    window_size: int,
    pretraining_hashes: Mapping[str, np.ndarray],
) -> list[str]:
    """Return warnings about realigned or excluded answers, and about overlapping data sets.

    `pretraining_hashes` maps each pretrained model to the hashes of its training questions.
    """
    warnings = []
    for name, split in splits.items():
        if moved_ids := split.asset.meta["moved"]:
            warnings.append(
                f"{name}: {len(moved_ids):,} answers were not at their answer_start, and were "
                f"found elsewhere in their context ({format_first_items(moved_ids)})"
            )
        if unaligned_ids := split.asset.meta["unaligned"]:
            handling = (
                "excluded from training" if name == "train" else "scored, but excluded from the NLL"
            )
            warnings.append(
                f"{name}: {len(unaligned_ids):,} answers are absent from their context, or occur "
                f"several times and not at answer_start. They are {handling} "
                f"({format_first_items(unaligned_ids)})"
            )
    train = splits["train"]
    is_aligned = train.spans[:, 0] != UNALIGNED_INDEX
    is_too_long = is_aligned & ~_compute_trainable_mask(train, window_size)
    if is_too_long.any():
        too_long_ids = list(itertools.compress(train.question_ids, is_too_long))
        warnings.append(
            f"train: {len(too_long_ids):,} answers are longer than model.window={window_size} "
            f"tokens. They are excluded from training ({format_first_items(too_long_ids)})"
        )
    references: dict[str, TokenizedSplit | np.ndarray] = {"train": train}
    for model_name, hashes in pretraining_hashes.items():
        references[f"the training data of {model_name}"] = hashes
    for name, split in itertools.islice(splits.items(), 1, None):
        for reference_name, reference in references.items():
            if shared_ids := find_shared_ids(split, reference):
                warnings.append(
                    f"{name}: {len(shared_ids):,} questions are in {reference_name} too, which "
                    f"inflates its scores ({format_first_items(shared_ids)})"
                )
        references[name] = split
    return warnings


def compute_split_statistics(split: TokenizedSplit, window_size: int) -> dict[str, float]:
    """Return the question counts and context lengths of `split`, by output column."""
    return {
        "questions": len(split),
        "kept": int(_compute_trainable_mask(split, window_size).sum()),
        "unanswerable": int((split.spans[:, 0] == 0).sum()),
        "documents": int(split.article.max()) + 1,
        "mean tokens": round(float(np.mean(split.context_length))),
        "most tokens": int(split.context_length.max()),
    }
