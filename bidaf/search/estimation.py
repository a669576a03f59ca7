"""The time that a search has left. `check` uses the same estimate of epochs, from the scheduler."""

import math

from bidaf.search.registry import SCHEDULERS
from bidaf.search.schedulers import create_scheduler
from bidaf.search.state import SearchState


def estimate_remaining_seconds(state: SearchState) -> float | None:
    """Return the remaining wall time at the mean speed so far, or None if it is unknown."""
    seconds = state.remaining_seconds
    trained_epochs = sum(map(state.get_trained_epochs, state.trials))
    # `status` may run without the plugin that has the scheduler.
    if trained_epochs and state.config.scheduler_name in SCHEDULERS.entries:
        remaining_epochs = create_scheduler(state).estimate_remaining_epochs()
        seconds = min(seconds, remaining_epochs * state.elapsed_seconds / trained_epochs)
    return None if math.isinf(seconds) else max(seconds, 0)
