"""Printing a command's result on stdout, and the next command on stderr."""

import math
import os
import re
import shlex
import sys

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table

from bidaf.formatting import replace_control_characters
from bidaf.log import get_logger

logger = get_logger(__name__)

_SCRIPT_BY_MODULE = {"bidaf": "bidaf", "bidaf.search": "bidaf-search", "analysis": "bidaf-analysis"}


def _format_unwrapped_table(table: Table) -> str:
    """Return one line for each row. Rich takes a second to lay out a thousand."""
    columns = []
    for column in table.columns:
        texts = [re.sub(r"\s", " ", str(text)) for text in (column.header, *column.cells)]
        width = max(map(cell_len, texts))
        columns.append([set_cell_size(text, width) for text in texts])
    header, *rows = ("   ".join(row) for row in zip(*columns, strict=True)) if columns else [""]
    caption = [str(table.caption)] if table.caption else []
    return "\n".join(map(str.rstrip, [header, "─" * cell_len(header), *rows, *caption]))


def get_output_width() -> float:
    """Return the width of the terminal. Output that goes elsewhere is never wrapped."""
    return Console().width if sys.stdout.isatty() else math.inf


def print_result(result: object) -> None:
    """Print text or a table on stdout."""
    if isinstance(result, Table) and sys.stdout.isatty():
        Console().print(result)
    elif isinstance(result, Table):
        print(_format_unwrapped_table(result), flush=True)
    else:
        print(replace_control_characters(result), flush=True)


def print_next_command(module: str, *arguments: object) -> None:
    """Suggest a command, as a console script or `python -m`, whichever the user ran."""
    is_script = os.path.basename(sys.argv[0]) in _SCRIPT_BY_MODULE.values()
    program = _SCRIPT_BY_MODULE[module] if is_script else f"python -m {module}"
    logger.info(f"Next: {program} {shlex.join(map(str, arguments))}")
