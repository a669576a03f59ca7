"""Safetensors files with a checksum, which can be verified without importing torch."""

import zlib
from collections.abc import Mapping

import numpy as np
import safetensors.numpy

from bidaf.errors import CorruptFileError

_CHECKSUM_KEY = "crc32"


class CorruptCheckpointError(CorruptFileError):
    """A tensor file cannot be parsed, or does not match its checksum."""


def _compute_checksum(arrays: Mapping[str, np.ndarray]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].data, zlib.crc32(name.encode(), checksum))
    return checksum


def serialize_arrays(arrays: Mapping[str, np.ndarray]) -> bytes:
    """Return `arrays` and their checksum in the safetensors format."""
    return safetensors.numpy.save(
        {**arrays, _CHECKSUM_KEY: np.array(_compute_checksum(arrays), np.int64)}
    )


def deserialize_arrays(content: bytes, description: str) -> dict[str, np.ndarray]:
    """Return the verified arrays in `content`. `description` names the file in the error."""
    try:
        arrays = safetensors.numpy.load(content)
        if arrays.pop(_CHECKSUM_KEY).item() == _compute_checksum(arrays):
            return arrays
    except (safetensors.SafetensorError, KeyError):
        pass
    raise CorruptCheckpointError(f"{description} is corrupt.")
