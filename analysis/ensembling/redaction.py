"""Removing training text and local paths from an exported model."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bidaf.data.vocabulary import UNK_ID, Vocabulary, WordVectors
from bidaf.errors import UserError
from bidaf.inference.model_manifest import EnsembleMember
from bidaf.search.keys import FILE_KEYS
from bidaf.storage.assets import Asset, to_arrow_array, to_arrow_strings
from bidaf.storage.locations import get_base_name, is_uri
from bidaf.storage.tensor_files import deserialize_arrays, serialize_arrays

_WORD_TABLE_KEY, _CHARACTER_TABLE_KEY = (
    "embedder.parts.words.change.weight",
    "embedder.parts.chars.table",
)
_PLUGIN_KEY_PREFIX = "embedder.parts.extra_"
_MAX_RESERVED_ROWS = 8  # Rows that a plugin's table may add for padding and special tokens.


def _is_location(key: str, value: object) -> bool:
    if not isinstance(value, str):
        return False
    return (
        key in (*FILE_KEYS, "preset") or is_uri(value) or os.path.isabs(os.path.expanduser(value))
    )


def redact_locations(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with each path or URI reduced to its last component."""

    def redact_value(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [redact_value(key, item) for item in value]
        return get_base_name(value) if _is_location(key, value) else value

    return {key: redact_value(key, value) for key, value in values.items()}


def redact_settings(member: EnsembleMember) -> EnsembleMember:
    """Return `member` without paths. A plugin's file is then read from the model directory."""
    file_settings = [
        key
        for key, value in member.settings.items()
        if key.startswith("model.extra.") and _is_location(key, value)
    ]
    updates = {"settings": redact_locations(member.settings), "file_settings": file_settings}
    return member.model_copy(update=updates)


def _argsort_words(words: pa.Array) -> np.ndarray:
    return np.from_dlpack(pc.sort_indices(words)).astype(np.int64)


def _sort_vectors(asset: Asset) -> Asset:
    """Sort by word, because gensim lists words of equal frequency in order of appearance."""
    vectors = WordVectors(asset)
    order = _argsort_words(vectors.words)
    words = vectors.words.to_pylist()
    sorted_words = [words[index] for index in order]
    return WordVectors.build_asset(
        sorted_words, vectors.table[order + 1], vectors.mean, vectors.source
    )


def _clear_training_metadata(asset: Asset) -> Asset:
    """Remove the corpus paths and sample sentences that a SentencePiece model records."""
    if "model" not in asset:
        return asset
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    model.ParseFromString(asset.get_array("model").tobytes())
    model.DiscardUnknownFields()  # These include the sample sentences of older releases.
    for name in "input", "model_prefix", "seed_sentencepieces_file":
        model.trainer_spec.ClearField(name)
    for name in "normalizer_spec", "denormalizer_spec":
        if model.HasField(name):
            getattr(model, name).ClearField("normalization_rule_tsv")
    arrays = {name: asset.get_column(name) for name in ("pieces", "vectors") if name in asset}
    content = np.frombuffer(model.SerializeToString(), np.uint8)
    return Asset.from_arrays(arrays | {"model": content}, **asset.meta)


def redact_asset(role: str, asset: Asset) -> Asset:
    """Return the exported form of a vector or subword asset. It gives the same predictions."""
    return _clear_training_metadata(asset) if role == "subwords" else _sort_vectors(asset)


def _sort_vocabulary(
    member: EnsembleMember, vocabulary: Vocabulary, tables: dict[str, np.ndarray]
) -> None:
    """Sort a release 0.7.0 vocabulary, which is in order of appearance, and reorder `tables`."""
    sizes = len(vocabulary.words), len(vocabulary.characters)
    for name, table in tables.items():
        is_indexed = table.ndim > 1 and any(0 <= len(table) - n < _MAX_RESERVED_ROWS for n in sizes)
        if name.startswith(_PLUGIN_KEY_PREFIX) and is_indexed:
            raise UserError(
                f"{member.name} has a plugin table, {name}, that is indexed by a vocabulary from "
                "which the training text can be read. Retrain the model to export it."
            )
    word_order = _argsort_words(vocabulary.words)
    character_order = np.argsort(vocabulary.characters)
    vocabulary.words = vocabulary.words.take(to_arrow_array(word_order))
    vocabulary.characters = vocabulary.characters[character_order]
    if _WORD_TABLE_KEY in tables:
        tables[_WORD_TABLE_KEY] = tables[_WORD_TABLE_KEY][word_order]
    if _CHARACTER_TABLE_KEY in tables:
        rows = np.concatenate([np.arange(UNK_ID), character_order + UNK_ID])
        tables[_CHARACTER_TABLE_KEY] = tables[_CHARACTER_TABLE_KEY][rows]


def redact_vocabulary(member: EnsembleMember, asset: Asset, weights: bytes) -> tuple[Asset, bytes]:
    """Return the exported vocabulary and weights. Words are omitted if the model needs none."""
    vocabulary = Vocabulary(asset)
    if not vocabulary.is_sorted:
        tables = deserialize_arrays(weights, member.name)
        _sort_vocabulary(member, vocabulary, tables)
        weights = serialize_arrays(tables)
    words = vocabulary.words if uses_word_list(member) else to_arrow_strings([""])
    return Vocabulary.to_asset(words, vocabulary.characters, vocabulary.max_answer, True), weights


def uses_word_list(member: EnsembleMember) -> bool:
    """Return True if the model has a trainable word table, or a plugin that may read the words."""
    has_plugin = any(key.startswith("model.extra.") for key in member.settings)
    return has_plugin or bool(member.settings.get("model.words.trainable_copy"))
