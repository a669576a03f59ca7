"""Serialization of state dicts."""

from collections.abc import Mapping

import torch
from torch import Tensor

from bidaf.storage.directory import Directory
from bidaf.storage.tensor_files import CorruptCheckpointError, deserialize_arrays, serialize_arrays


def serialize_state_dict(tensors: Mapping[str, Tensor]) -> bytes:
    """Return `tensors` as the content of a tensor file."""
    return serialize_arrays(
        {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}
    )


def deserialize_state_dict(content: bytes, description: str) -> dict[str, Tensor]:
    """Return the CPU tensors in `content`. `description` names the source in error messages."""
    return {
        name: torch.tensor(array)
        for name, array in deserialize_arrays(content, description).items()
    }


def load_state_dict_file(directory: Directory, name: str) -> dict[str, Tensor]:
    """Return the tensors of the file `name`. Raise CorruptCheckpointError if it is missing."""
    if not directory.exists(name):
        raise CorruptCheckpointError(f"{name} is missing from {directory}.")
    return deserialize_state_dict(directory.read_bytes(name), f"{name} in {directory}")
