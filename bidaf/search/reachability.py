"""The best F1 that a split's tokens allow, and rejecting data on which training is futile."""

from collections.abc import Mapping

import numpy as np

from bidaf.data.split import UNALIGNED_INDEX, TokenizedSplit
from bidaf.errors import UserError, format_first_items
from bidaf.inference.metrics import UNSPACED_LANGUAGES, QuestionScores

MIN_REACHABLE_F1 = 25.0  # On the answerable questions.
_SAMPLE_SIZE = 1000


def compute_reachable_f1(split: TokenizedSplit, rows: np.ndarray, max_answer: int | None) -> float:
    """Return the F1 of predicting the labelled span, cut to `max_answer` tokens, for `rows`."""
    start, end = split.spans[rows].T
    end = np.minimum(end, start + max_answer - 1) if max_answer else end
    texts = list(map(split.get_span_text, rows, start, end))
    answers = split.asset.get_column("answers")
    return QuestionScores.from_predictions(
        texts, [answers[row].as_py() for row in rows], split.language
    ).aggregate_metrics()["f1"]


def check_reachable(splits: Mapping[str, TokenizedSplit], max_answer: int | None) -> None:
    """Raise if even a perfect model would score below `MIN_REACHABLE_F1` on a split."""
    for name, split in splits.items():
        rows = np.flatnonzero(split.spans[:, 0])
        rows = rows[:: len(rows) // _SAMPLE_SIZE + 1]
        if (f1 := compute_reachable_f1(split, rows, max_answer)) >= MIN_REACHABLE_F1:
            continue
        if np.mean(split.spans[rows, 0] == UNALIGNED_INDEX) > 0.5:
            unaligned = split.asset.meta["unaligned"]
            cause = (
                f"{len(unaligned):,} answers are absent from their context, or occur several times "
                f"and not at answer_start ({format_first_items(unaligned)})."
            )
        elif compute_reachable_f1(split, rows, None) >= MIN_REACHABLE_F1:
            cause = f"The answers are longer than model.max_answer={max_answer} tokens."
        else:
            cause = (
                f"With data.language={split.language}, the answers do not match token boundaries. "
                "Set data.language to the language of the texts; these are written without "
                f"spaces: {', '.join(UNSPACED_LANGUAGES)}."
            )
        raise UserError(
            f"data.{name}: no model can score over {f1:.0f} F1 on its answerable questions. {cause}"
        )
