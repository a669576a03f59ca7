"""Creating the sampler that a search names."""

from bidaf.search.registry import OPTUNA_PREFIX, SAMPLERS
from bidaf.search.samplers.base import Sampler
from bidaf.search.samplers.grid import GridSampler
from bidaf.search.schedulers import Scheduler


def create_sampler(scheduler: Scheduler) -> Sampler:
    """Return the sampler of the scheduler's search, told all trials so far."""
    config = scheduler.state.config
    sampler: Sampler
    if not config.space:
        sampler = GridSampler(None, scheduler)
    elif config.sampler.startswith(OPTUNA_PREFIX):
        from bidaf.search.samplers.optuna_adapter import OptunaSampler

        sampler = OptunaSampler(config.sampler_options, scheduler)
    else:
        sampler = SAMPLERS.create(config.sampler, config.sampler_options, scheduler)
    for trial in scheduler.state.trials:
        sampler.tell(trial)
    return sampler
