"""Finding the questions that two data sets share."""

import hashlib
import unicodedata

import numpy as np

from bidaf.data.split import TokenizedSplit
from bidaf.storage.assets import Asset


def _normalize_text(text: str) -> bytes:
    """Remove the differences that copying introduces: whitespace, case and Unicode form."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).encode()


def hash_contexts(split: TokenizedSplit) -> list[bytes]:
    """Return a hash of each normalized context."""
    return [hashlib.blake2b(_normalize_text(context)).digest() for context in split.contexts]


def hash_questions(split: TokenizedSplit) -> np.ndarray:
    """Return a 64-bit hash of each question together with its context."""
    context_hashes = hash_contexts(split)
    digests = (
        hashlib.blake2b(context_hashes[paragraph] + _normalize_text(text), digest_size=8).digest()
        for text, paragraph in zip(split.questions, split.paragraph.tolist(), strict=True)
    )
    return np.frombuffer(b"".join(digests), "<u8")


def pack_hashes(parts: list[np.ndarray]) -> Asset:
    """Return the union of question hashes as an asset. Sorting hides the questions' order."""
    return Asset.from_arrays({"question_hashes": np.unique(np.concatenate(parts))})


def get_hashes(asset: Asset) -> np.ndarray:
    """Return the question hashes in `asset`. An asset of release 0.7.0 has none."""
    return asset.get_array("question_hashes") if "question_hashes" in asset else np.zeros(0, "<u8")


def find_shared_ids(split: TokenizedSplit, other: TokenizedSplit | np.ndarray) -> list[str]:
    """Return the ids of the questions that are also in `other`, a split or question hashes."""
    if isinstance(other, TokenizedSplit):
        if set(hash_contexts(split)).isdisjoint(hash_contexts(other)):
            return []
        other = hash_questions(other)
    return [
        split.question_ids[index] for index in np.flatnonzero(np.isin(hash_questions(split), other))
    ]
