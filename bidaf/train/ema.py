"""The exponential moving average (EMA) of the weights, which evaluation and export use."""

import contextlib
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from bidaf.train.optimizers import get_active_rows, get_dense_parameters, get_sparse_parameters


class ExponentialMovingAverage:
    """The EMA of a model's trainable parameters.

    Sparse tables are averaged lazily: a row's average is updated only before the row changes.
    """

    def __init__(self, model: nn.Module, decay: float) -> None:
        self._decay = max(decay, 1e-30)  # Its logarithm must be finite.
        self._dense_parameters = get_dense_parameters(model)
        self._tables = get_sparse_parameters(model)
        self._dense_averages = [parameter.detach().clone() for parameter in self._dense_parameters]
        self._table_averages = [table.detach().clone() for table in self._tables]
        # The cumulative log-decay, and its value at the last update of each row.
        self._log_decay = self._dense_parameters[0].new_zeros((), dtype=torch.float64)
        self._row_log_decays = [
            table.new_zeros(len(table), 1, dtype=torch.float64) for table in self._tables
        ]

    def get_state_tensors(self) -> list[Tensor]:
        """Return the state tensors, not copies. Checkpoints store them by index."""
        averages = self._dense_averages + self._table_averages
        return [*averages, *self._row_log_decays, self._log_decay]

    def _compute_row_averages(self, table_index: int, rows: Tensor | slice) -> Tensor:
        """Return the current averages of `rows`, with the decay since their last update applied."""
        decay = (self._log_decay - self._row_log_decays[table_index][rows]).exp().float()
        table, averages = self._tables[table_index], self._table_averages[table_index]
        return torch.lerp(table[rows], averages[rows], decay)

    @torch.no_grad()
    def update_before_step(self) -> None:
        """Update the averages of the table rows that the optimizer is about to change."""
        for index, table in enumerate(self._tables):
            rows, _ = get_active_rows(table)
            self._table_averages[index][rows] = self._compute_row_averages(index, rows)
            self._row_log_decays[index][rows] = self._log_decay

    @torch.no_grad()
    def update_after_step(self, step_count: int) -> None:
        """Update the dense averages after `step_count` steps. The decay warms up from 2/11."""
        decay = min(self._decay, (1 + step_count) / (10 + step_count))
        torch._foreach_lerp_(self._dense_averages, self._dense_parameters, 1 - decay)
        self._log_decay += math.log(decay)

    @contextlib.contextmanager
    def swap_in_averaged_weights(self) -> Iterator[None]:
        """Load the averages into the model, and restore the trained weights on exit."""
        parameters = self._dense_parameters + self._tables
        with torch.no_grad():
            table_averages = [
                self._compute_row_averages(index, slice(None)) for index in range(len(self._tables))
            ]
            trained_weights = [parameter.clone() for parameter in parameters]
            torch._foreach_copy_(parameters, self._dense_averages + table_averages)
            del table_averages
            try:
                yield
            finally:
                torch._foreach_copy_(parameters, trained_weights)
