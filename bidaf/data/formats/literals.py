"""Lists and mappings that were written into a cell as JSON, or as Python or NumPy prints them."""

import ast
import json
import re
from typing import Any

_TOKEN = re.compile(
    r"""
    (?P<string>'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")
    |(?:np\.\w+|array|list)\(|\)|dtype=(?:'[^']*'|\w+)
    |(?P<other>[\w.+-]+|[^\s,])
    """,
    re.VERBOSE | re.DOTALL,
)
_JSON_CONSTANTS = {"None": "null", "nan": "NaN", "True": "true", "False": "false"}
_BARE_DECIMAL_POINT = re.compile(r"(?<=\d)\.$")


def _translate_to_json(cell: str) -> str:
    """Return `cell` as JSON. `ast.literal_eval` would join NumPy's `['a' 'b']` into one string."""
    parts = [""]
    for match in _TOKEN.finditer(cell):
        string, other = match.groups()
        if string:
            token = json.dumps(ast.literal_eval(string) if "\\" in string else string[1:-1])
        elif other == "...":
            raise ValueError(f"the list {cell[:60]!r} was printed with '...' for some items")
        elif other in ("'", '"'):
            raise SyntaxError("unterminated string")
        elif other:
            token = _JSON_CONSTANTS.get(other) or _BARE_DECIMAL_POINT.sub("", other)
        else:
            continue
        if parts[-1] not in ("", "[", "{", ":") and token not in ("]", "}", ":"):
            parts.append(",")
        parts.append(token)
    return "".join(parts)


def parse_literal(cell: str) -> Any:
    """Return the value that `cell` prints, without executing any of it. Raises ValueError."""
    try:
        try:
            return json.loads(cell)
        except json.JSONDecodeError:
            return json.loads(_translate_to_json(cell))
    except RecursionError as error:
        raise ValueError(f"the list {cell[:60]!r} is nested too deeply") from error
    except (json.JSONDecodeError, SyntaxError) as error:
        raise ValueError(f"the list {cell[:60]!r} is incomplete or invalid") from error
