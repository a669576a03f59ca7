"""Replays training steps as CUDA graphs: a step's kernels take longer to launch than to run."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

from bidaf.data.collation import FlatBatch


class CudaGraphCache:
    """One graph per batch shape. They share a memory pool, so a step must retain no new tensor."""

    def __init__(self, device: torch.device) -> None:
        gc.collect()  # Freeing an earlier trial's graphs during a capture would invalidate it.
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._warmed_up_shapes: set[tuple[int, ...]] = set()
        self._graphs: dict[tuple[int, ...], tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def try_replay(self, run_step: Callable[[FlatBatch], None], batch: FlatBatch) -> bool:
        """Run `run_step(batch)` as a graph and return True, or return False for a new shape.

        After False, the caller must run the step eagerly, which compiles the shape's kernels.
        """
        if batch.shape not in self._warmed_up_shapes:
            self._warmed_up_shapes.add(batch.shape)
            return False
        if batch.shape not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                run_step(batch)
            self._graphs[batch.shape] = graph, batch.values
        graph, static_input = self._graphs[batch.shape]
        static_input.copy_(batch.values)
        graph.replay()
        return True
