"""Assets: named arrays in one Arrow file, stored under the hash of its content."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from bidaf.errors import UserError
from bidaf.storage.directory import Directory


class Asset:
    """Arrays of any lengths, stored as the list columns of a one-row table, with JSON metadata."""

    def __init__(self, buffer: pa.Buffer) -> None:
        self.buffer = buffer
        self._row = pa.ipc.open_file(buffer).get_batch(0)
        self.meta: dict[str, Any] = json.loads(self._row.schema.metadata[b"meta"])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray | pa.Array], **meta: object) -> "Asset":
        """Return an asset of the flattened `arrays`, with `meta` as its metadata."""
        columns = {}
        for name, array in arrays.items():
            values = to_arrow_array(array) if isinstance(array, np.ndarray) else array
            bounds = to_arrow_array(np.array([0, len(values)]))
            columns[name] = pa.LargeListArray.from_arrays(bounds, values)
        row = pa.record_batch(columns, metadata={"meta": json.dumps(meta, sort_keys=True)})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, row.schema) as writer:
            writer.write(row)
        return cls(sink.getvalue())

    def __contains__(self, name: str) -> bool:
        return name in self._row.schema.names

    def get_column(self, name: str) -> pa.Array:
        """Return the array `name` as an Arrow array."""
        return self._row.column(name).values

    def get_array(self, name: str, column_count: int | None = None) -> np.ndarray:
        """Return a read-only view of the array `name`: a matrix if `column_count` is set."""
        values = np.from_dlpack(self.get_column(name))
        return values.reshape(-1, column_count) if column_count else values


def to_arrow_array(array: np.ndarray) -> pa.Array:
    """Return `array` flattened. Avoids `pa.array`, which takes 0.5 s to import pandas."""
    assert array.dtype != bool  # Arrow packs booleans into bits.
    buffers = [None, pa.py_buffer(array.ravel())]
    return pa.Array.from_buffers(pa.from_numpy_dtype(array.dtype), array.size, buffers)


def to_arrow_strings(texts: Iterable[str]) -> pa.Array:
    """Return `texts` as a large-string array. Like `to_arrow_array`, it avoids `pa.array`."""
    encoded = [text.encode() for text in texts]
    bounds, content = np.cumsum([0, *map(len, encoded)]), b"".join(encoded)
    return pa.LargeStringArray.from_buffers(len(encoded), *map(pa.py_buffer, (bounds, content)))


def compute_content_hash(content: bytes | pa.Buffer) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:32]


class AssetStore:
    """The content-addressed `assets/` directory of a cache, a run or an exported model."""

    def __init__(self, directory: Directory) -> None:
        self.directory = directory

    def find(self, key: str) -> Asset | None:
        """Return the asset `key`, or None if it is missing or corrupt."""
        try:
            buffer = self.directory.memory_map(f"assets/{key}.arrow")
        except FileNotFoundError:
            return None
        return Asset(buffer) if compute_content_hash(buffer) == key else None

    def get(self, key: str) -> Asset:
        """Return the asset `key`. Raise a UserError if it is missing or corrupt."""
        asset = self.find(key)
        if asset is None:
            raise UserError(f"assets/{key}.arrow in {self.directory} is missing or corrupt.")
        return asset

    def put(self, asset: Asset) -> str:
        """Store `asset`, unless a valid copy exists, and return its key."""
        key = compute_content_hash(asset.buffer)
        if self.find(key) is None:
            self.directory.write_bytes(f"assets/{key}.arrow", asset.buffer)
        return key
