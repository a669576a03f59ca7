"""Whether this process has been told that it will soon be killed."""

_has_notice = False


def record_notice() -> None:
    """Make the running trial end its interval after the current step. Safe in a signal handler."""
    global _has_notice
    _has_notice = True


def has_notice() -> bool:
    """Return True once `record_notice` has been called."""
    return _has_notice
