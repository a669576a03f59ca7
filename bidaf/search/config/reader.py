"""Reading YAML 1.2 as entries with dotted keys, each with its source location."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from bidaf.errors import UserError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 100_000, 20, 50_000
_TAG_PREFIX = "tag:yaml.org,2002:"
# The keys whose values are names or paths, in any section.
_TEXT_KEY = re.compile(
    r"(^|\.)(base|preset|start_from|warm_start|experiment|data\.(train|dev|test|language)|vectors(\.[^.]+)?"
    r"|subwords\.(file|pretrained)|init_from|cell|kind|sampler|scheduler)(\.choice)?$"
)


@dataclass(frozen=True)
class ConfigEntry:
    """One leaf of a search file or of an override."""

    key: str
    value: Any
    location: str  # Such as "FILE, line 3".
    directory: Path  # The base of relative paths.

    def raise_error(self, message: str) -> NoReturn:
        """Raise a UserError that names the entry's location and key."""
        raise UserError(f"{self.location}: {self.key}: {message}")


Document = dict[str, ConfigEntry]  # By key.


def ensure_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, and otherwise a list of it."""
    return value if isinstance(value, list) else [value]


def _check_size(text: str, location: str) -> None:
    """Count the values as aliases would expand them, without expanding any."""
    size_by_anchor: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    value_count = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        anchor = getattr(event, "anchor", None)
        if isinstance(event, CollectionStartEvent):
            open_collections.append((anchor, value_count))
            size_by_anchor[anchor] = MAX_VALUES  # An alias within its own anchor is infinite.
        elif isinstance(event, CollectionEndEvent):
            anchor, start_count = open_collections.pop()
            size_by_anchor[anchor] = value_count - start_count
        value_count += size_by_anchor.get(anchor, 1) if isinstance(event, AliasEvent) else 1
        if len(open_collections) > MAX_DEPTH or value_count > MAX_VALUES:
            raise UserError(
                f"{location}, line {event.start_mark.line + 1}: the limits are {MAX_DEPTH} levels "
                f"of nesting and {MAX_VALUES:,} values, with aliases expanded."
            )


def _tag_names_as_text(node: Node, key: str) -> None:
    """Keep keys, names and paths as typed: YAML reads 0017, 2.10 and 7301e4 as numbers."""
    if isinstance(node, MappingNode):
        for name, value in node.value:
            is_merge = name.tag == f"{_TAG_PREFIX}merge"
            if not is_merge and isinstance(name.value, str):
                name.tag = f"{_TAG_PREFIX}str"
            _tag_names_as_text(value, key if is_merge else f"{key}.{name.value}")
    elif isinstance(node, SequenceNode):
        for item in node.value:
            _tag_names_as_text(item, key)
    elif _TEXT_KEY.search(key) and node.tag != f"{_TAG_PREFIX}null":
        node.tag = f"{_TAG_PREFIX}str"


def parse_yaml(text: str, location: str, key: str = "") -> Any:
    """Parse a whole file, or the value of `key`."""
    try:
        _check_size(text, location)
        yaml = YAML()
        if (root := yaml.compose(text)) is None:
            return None
        _tag_names_as_text(root, key)
        return yaml.constructor.construct_document(root)
    except MarkedYAMLError as error:
        message = str(error.problem).partition(" with value")[0]
        if "'\\t'" in message:
            message = "YAML does not allow a tab here; use spaces"
        line = error.problem_mark.line + 1
        start_line = error.context_mark.line + 1 if error.context_mark else line
        context = f" ({error.context} from line {start_line})" if start_line != line else ""
        raise UserError(f"{location}, line {line}: {message}{context}.") from error
    except (YAMLError, ValueError, TypeError) as error:
        raise UserError(f"{location} is not valid YAML: {error}") from error


def _to_builtin_types(value: Any) -> Any:
    """Return `value` without ruamel's subclasses."""
    if isinstance(value, Mapping):
        return {str(key): _to_builtin_types(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_to_builtin_types(item) for item in value]
    value_type = next((t for t in (bool, int, float) if isinstance(value, t)), str)
    return None if value is None else value_type(value)


def flatten_entries(
    key: str, value: Any, source: str, directory: Path, *, with_lines: bool = False
) -> Iterator[ConfigEntry]:
    """Yield the leaves of `value`, under `key`. Nested and dotted keys give the same entries."""

    def iter_leaves(key: str, value: Any, location: str) -> Iterator[ConfigEntry]:
        if not (isinstance(value, Mapping) and value):
            yield ConfigEntry(key, _to_builtin_types(value), location, directory)
            return
        positions = (value.lc.data or {}) if with_lines else {}  # type: ignore[attr-defined]
        for name, inner in value.items():
            line = f"{source}, line {positions[name][0] + 1}" if name in positions else location
            yield from iter_leaves(f"{key}.{name}".removeprefix("."), inner, line)

    return iter_leaves(key, value, source)


def to_document(values: Mapping[str, Any], location: str) -> Document:
    """Return the entries of a config that was built in memory, from the record at `location`."""
    return {entry.key: entry for entry in flatten_entries("", values, location, Path.cwd())}


def read_config_file(path: Path) -> Document:
    """Return the entries of a search file or preset."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UserError(f"{path} is over {MAX_BYTES:,} bytes, the limit for a search file.")
        root = parse_yaml(content.decode("utf-8-sig"), str(path))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if not isinstance(root, Mapping) or not root:
        raise UserError(f"{path} has no keys. A search file has lines such as `base: fast`.")
    document: Document = {}
    for entry in flatten_entries("", root, str(path), path.absolute().parent, with_lines=True):
        if entry.key in document:
            entry.raise_error(f"duplicate key; it is also set at {document[entry.key].location}.")
        document[entry.key] = entry
    return document


def get_section(document: Document, name: str) -> Document:
    """Return the entries under `name`, with keys relative to it."""
    if name in document and document[name].value not in (None, {}):
        document[name].raise_error("expected keys under it.")
    prefix = f"{name}."
    entries = {k.removeprefix(prefix): e for k, e in document.items() if k.startswith(prefix)}
    return {key: replace(entry, key=key) for key, entry in entries.items()}
