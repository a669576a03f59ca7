"""Errors that the user can fix, and helpers for their messages."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """An error in the user's input or environment. Commands print it without a traceback."""

    exit_code = 2


class NoEvaluatedTrialError(UserError):
    """A search ended with no trial that has a score."""

    exit_code = 1


class StorageError(UserError):
    """A read or write failed. What was stored before is intact."""


class CorruptFileError(UserError):
    """A stored file cannot be parsed."""


class SearchInterrupted(KeyboardInterrupt):
    """A search saved its state and stopped on a signal. The message says how to resume."""


def suggest_closest_name(name: object, valid: Iterable[str]) -> str:
    """Return a sentence that suggests the name in `valid` that is closest to `name`."""
    names = sorted(valid)
    close = difflib.get_close_matches(str(name), names, n=1, cutoff=0.5 if len(names) <= 20 else 0)
    if close:
        return f"Did you mean {close[0]}?"
    return f"Valid: {', '.join(names)}." if names else "None is defined."


def format_first_items(items: Iterable[object], max_count: int = 3) -> str:
    """Return the first `max_count` items, separated by commas."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:max_count]) + (", ..." if len(texts) > max_count else "")
