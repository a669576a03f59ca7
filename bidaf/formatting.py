"""Formatting values as text. Markup is off, so that users' text stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

SCORE_TITLES = {
    "tuned_f1": "tuned F1",
    "tuned_em": "tuned EM",
    "f1": "F1",
    "em": "EM",
    "nll": "NLL",
}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA_START = re.compile(r"[' ]*[-=+@\t\r]")


def replace_control_characters(text: object) -> str:
    """Return `text` with no character that could control a terminal."""
    return _CONTROL_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", str(text))


def escape_csv_formula(text: str) -> str:
    """Return `text` as a CSV cell that a spreadsheet does not evaluate."""
    # Counting leading quotes as part of the match keeps distinct texts distinct.
    return f"'{text}" if _FORMULA_START.match(text) else text


def format_value(value: object) -> str:
    """Return a setting or score as short text."""
    if value is None:
        return ""
    if isinstance(value, list):
        return "+".join(map(str, value)) or "none"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def abbreviate_key(key: str) -> str:
    """Return `key` without its `model.` or `train.`."""
    return key.removeprefix("model.").removeprefix("train.")


def format_params(params: Mapping[str, object]) -> str:
    """Return `key=value` pairs, separated by spaces."""
    return " ".join(
        f"{abbreviate_key(key)}={format_value(value) or 'null'}" for key, value in params.items()
    )


def format_scores(evaluation: Mapping[str, Any]) -> str:
    """Return the F1, EM and NLL among an evaluation's fields."""
    tuned = "" if evaluation["tuned_f1"] is None else f" (tuned {evaluation['tuned_f1']:.2f})"
    return (
        f"F1 {evaluation['f1']:.2f}{tuned}, EM {evaluation['em']:.2f}, NLL {evaluation['nll']:.3f}"
    )


def build_table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> Table:
    """Return a table for the terminal."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column in columns:
        table.add_column(Text(replace_control_characters(column)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(replace_control_characters(format_value(value))) for value in row))
    return table


def format_duration(seconds: float) -> str:
    """Return `seconds` in s, min or h."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_bytes(byte_count: float) -> str:
    """Return `byte_count` in MB or GB."""
    return f"{byte_count / 1e6:.0f} MB" if byte_count < 1e9 else f"{byte_count / 1e9:.1f} GB"
