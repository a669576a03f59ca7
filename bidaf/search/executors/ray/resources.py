"""What a trial needs, and how many trials to ask a cluster for. Nothing here calls Ray."""

from dataclasses import dataclass

from bidaf.runs.search_config import SearchConfig
from bidaf.search.space import SearchSpace

_GPU_BYTES_PER_TRIAL, _HOST_BYTES_PER_GPU_TRIAL = 5e9, 1.5e9
_DEFAULT_GPU_BYTES = 16e9  # A T4's, for a GPU that has not been checked yet.
_MAX_TRIALS_PER_GPU = 2  # One keeps a GPU busy, and the other fills its idle time.
# On a CPU, fitted to the papers' presets: the process, and each example's activations by unit.
_PROCESS_BYTES, _ACTIVATION_BYTES = 0.8e9, 130_000
_MAX_FITTED_BATCH_SIZE = 64  # A larger batch is split into micro-batches, and needs no more.


@dataclass(frozen=True)
class TrialResources:
    """What one trial needs."""

    cpus: int
    trials_per_gpu: int  # 0 for a trial on the CPU.
    host_bytes: float = _HOST_BYTES_PER_GPU_TRIAL  # An estimate, which is not reserved.

    @property
    def bundle(self) -> dict[str, float]:
        """The same as a bundle of a Ray placement group."""
        if not self.trials_per_gpu:
            return {"CPU": self.cpus}
        # Ray counts in ten-thousandths, and 1/6 rounded up would fit only five times.
        return {"CPU": self.cpus, "GPU": (10_000 // self.trials_per_gpu) / 10_000}

    def count_slots(self, cpus: float, gpu_count: int, memory_bytes: float) -> int:
        """Return how many trials a node with these resources can run at once."""
        slot_count = int(min(cpus // self.cpus, max(1, memory_bytes // self.host_bytes)))
        if self.trials_per_gpu:
            return min(slot_count, gpu_count * self.trials_per_gpu)
        return slot_count

    def __str__(self) -> str:
        gpu = "a GPU" if self.trials_per_gpu == 1 else f"1/{self.trials_per_gpu} of a GPU"
        return f"{self.cpus} core(s){f' and {gpu}' if self.trials_per_gpu else ''}"


def resolve_gpu_resources(search: SearchConfig, gpu_bytes: float | None) -> TrialResources:
    """Return what a trial needs on a GPU with `gpu_bytes` of memory, which None leaves open."""
    limit_by_memory = int((gpu_bytes or _DEFAULT_GPU_BYTES) // _GPU_BYTES_PER_TRIAL)
    default_count = max(1, min(limit_by_memory, _MAX_TRIALS_PER_GPU))
    return TrialResources(search.resources.cpus, search.resources.trials_per_gpu or default_count)


def resolve_cpu_resources(search: SearchConfig) -> TrialResources:
    """Return what the largest trial of `search` needs on a CPU."""
    base = SearchSpace(search).resolve_settings({}).flatten_active()

    def get_max_value(key: str) -> int:
        if key in search.space:
            return int(max(search.space[key].values))
        return max([base[key], *(point.values.get(key, 0) for point in search.points)])

    batch_size = min(get_max_value("train.batch_size"), _MAX_FITTED_BATCH_SIZE)
    unit_count = get_max_value("model.hidden") * batch_size
    return TrialResources(search.resources.cpus, 0, _PROCESS_BYTES + _ACTIVATION_BYTES * unit_count)


def compute_target_concurrency(search: SearchConfig) -> int:
    """Return the number of trials at once up to which a cluster is asked to grow."""
    # If all trials started at once, the sampler would have no results to learn from.
    return search.resources.concurrency or max(1, search.max_trials // (4 if search.space else 1))
