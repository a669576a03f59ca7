"""Rendering rows as text, CSV, JSON, Markdown or LaTeX, with user-supplied text escaped."""

import csv
import io
import json
import re
from collections.abc import Container, Mapping
from typing import Any

from bidaf.cli.console import print_result
from bidaf.errors import UserError, suggest_closest_name
from bidaf.formatting import abbreviate_key, build_table, escape_csv_formula, format_value
from bidaf.storage.locations import PathOrUri
from bidaf.storage.outputs import OutputFile, get_format_suffix

Rows = list[dict[str, Any]]
DATA_FORMATS = "csv", "json"  # They have every column, unrounded. The others are for display.
_FORMAT_BY_SUFFIX = {".csv": "csv", ".json": "json", ".md": "markdown", ".tex": "latex"}
_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
} | {character: "\\" + character for character in "&%$#_{}"}
_DECIMALS_BY_COLUMN = {
    **dict.fromkeys(("f1", "em", "avna", "tuned_f1", "tuned_em", "no_answer_f1"), 2),
    **dict.fromkeys(("epochs", "best_epoch", "onset"), 2),
    **dict.fromkeys(("nll", "lowest_nll", "rise", "gap"), 3),
    "seconds": 0,
    "inference_mflops": 1,
}
_NUMBER = r"[-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]\d+)?"
# A number, `mean ± sd` or `difference (low, high)`. A hyphen in any other text is not a minus.
_NUMERIC_CELL = re.compile(rf"{_NUMBER}(?: ± {_NUMBER}| \({_NUMBER}, {_NUMBER}\))?")


def _list_columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def drop_columns(rows: Rows, columns: Container[str]) -> Rows:
    """Return `rows` without `columns`."""
    return [{name: value for name, value in row.items() if name not in columns} for row in rows]


def _format_cell(column: str, value: Any) -> str:
    if isinstance(value, float) and column in _DECIMALS_BY_COLUMN:
        return f"{value:z.{_DECIMALS_BY_COLUMN[column]}f}"
    if isinstance(value, int) and column == "parameter_count":
        return f"{value:,}"
    return format_value(value)


def format_cells(rows: Rows) -> tuple[list[str], list[list[str]]]:
    """Return the header and the body of a table as strings, rounded for display."""
    columns = _list_columns(rows)
    body = [[_format_cell(column, row.get(column)) for column in columns] for row in rows]
    return list(map(abbreviate_key, columns)), body


def select_columns(
    rows: Rows, selection: str, format: str, aliases: Mapping[str, str] | None = None
) -> Rows:
    """Return the columns that `selection` lists, as `NAME` or `NAME=TITLE` between commas.

    A name may omit `model.` or `train.`, or be a key of `aliases`. Values are rounded here if
    `format` is for display, because a column's precision depends on its original name.
    """
    if not rows:
        return rows
    available = _list_columns(rows)
    column_by_name = {abbreviate_key(column): column for column in available}
    column_by_name |= {
        name: column for name, column in (aliases or {}).items() if column in available
    }
    column_by_name |= {column: column for column in available}
    column_by_title: dict[str, str] = {}
    for entry in selection.split(","):
        name, _, title = map(str.strip, entry.partition("="))
        if name not in column_by_name:
            suggestion = suggest_closest_name(name, column_by_name)
            raise UserError(f"--columns: the table has no column {name!r}. {suggestion}")
        if (title := title or column_by_name[name]) in column_by_title:
            raise UserError(f"--columns lists {title} twice.")
        column_by_title[title] = column_by_name[name]
    return [
        {
            title: row.get(column)
            if format in DATA_FORMATS
            else _format_cell(column, row.get(column))
            for title, column in column_by_title.items()
        }
        for row in rows
    ]


def _render_csv(rows: Rows) -> str:
    def escape_value(value: Any) -> Any:
        return escape_csv_formula(format_value(value)) if isinstance(value, str | list) else value

    content, columns = io.StringIO(), _list_columns(rows)
    cells = ([escape_value(row.get(column)) for column in columns] for row in rows)
    csv.writer(content, lineterminator="\n").writerows([map(escape_csv_formula, columns), *cells])
    return content.getvalue()


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown and HTML syntax escaped."""
    return re.sub(r"([\\`*|<>\[\]&]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def _render_markdown(rows: Rows) -> str:
    header, cells = format_cells(rows)
    lines = [header, ["---"] * len(header), *cells]
    return "".join(f"| {' | '.join(map(escape_markdown, line))} |\n" for line in lines)


def _format_latex_cell(text: str) -> str:
    escaped = "".join(_LATEX_ESCAPES.get(character, character) for character in text)
    if not _NUMERIC_CELL.fullmatch(text):
        return escaped
    signed = re.sub(r"(?<!e)[-+]", r"$\g<0>$", escaped)
    return re.sub(r"e([-+]\d+)", lambda match: rf"$\times10^{{{int(match[1])}}}$", signed)


def _render_latex(rows: Rows) -> str:
    def format_line(texts: list[str]) -> str:
        return " & ".join(map(_format_latex_cell, texts)) + r" \\"

    header, cells = format_cells(rows)
    alignments = (
        "r" if any(map(_NUMERIC_CELL.fullmatch, column)) else "l"
        for column in zip(*cells, strict=True)
    )
    begin_line = rf"\begin{{tabular}}{{{''.join(alignments) or 'l'}}}"
    body = [r"\toprule", format_line(header), r"\midrule", *map(format_line, cells), r"\bottomrule"]
    return "\n".join([begin_line, *body, r"\end{tabular}", ""])


RENDERERS = {
    "csv": _render_csv,
    "json": lambda rows: json.dumps(rows, indent=1) + "\n",
    "markdown": _render_markdown,
    "latex": _render_latex,
}


def resolve_table_format(format: str | None, out: PathOrUri | None) -> str:
    """Return `format`, validated, or else the format that the suffix of `out` implies."""
    if format is None and out:
        if get_format_suffix(out) not in _FORMAT_BY_SUFFIX:
            raise UserError(
                f"{out}: set --format, or use one of the suffixes {', '.join(_FORMAT_BY_SUFFIX)}."
            )
        return _FORMAT_BY_SUFFIX[get_format_suffix(out)]
    name, valid_names = (format or "text").lower(), [*RENDERERS, *([] if out else ["text"])]
    if name not in valid_names:
        raise UserError(f"Unknown format {format}. {suggest_closest_name(name, valid_names)}")
    return name


def write_table(rows: Rows, format: str = "text", output: OutputFile | None = None) -> None:
    """Write `rows` in `format` to `output`, or to stdout."""
    if output:
        output.write(RENDERERS[format](rows))
    elif format == "text":
        print_result(build_table(*format_cells(rows)))
    else:
        print_result(RENDERERS[format](rows).rstrip("\n"))
