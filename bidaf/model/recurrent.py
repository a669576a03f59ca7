"""Bidirectional RNN layers over right-padded input. `bidaf.ops.rnn` has their backends."""

from torch import Tensor, nn

from bidaf.model.dropout import Dropout
from bidaf.model.settings import CELLS, RecurrentSettings, resolve_class
from bidaf.ops.rnn.dispatch import run_bidirectional_rnn, select_backend
from bidaf.ops.rnn.layout import SequenceLayout


class LSTMPair(nn.Module):
    """One bidirectional layer: `ahead` is the forward direction and `back` the reverse one.

    A subclass changes the cell by setting `one_way`, the unidirectional RNN class, or by
    overriding `forward`. Every backend reads the weights from these two modules.
    """

    one_way: type[nn.RNNBase] = nn.LSTM

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.ahead = self.one_way(input_size, hidden_size)  # type: ignore[call-arg, arg-type]
        self.back = self.one_way(input_size, hidden_size)  # type: ignore[call-arg, arg-type]

    def forward(self, x: Tensor, layout: SequenceLayout) -> Tensor:
        """Return [time, batch, 2 * hidden_size] for `x`, [time, batch, input_size]."""
        backend = select_backend(x, self.one_way, self.ahead)
        return run_bidirectional_rnn(backend, x, layout, self.ahead, self.back)


class GRUPair(LSTMPair):
    """One bidirectional GRU layer."""

    one_way = nn.GRU


class StackedBidirectionalRNN(nn.Module):
    """A stack of bidirectional layers, with dropout after each."""

    def __init__(
        self, settings: RecurrentSettings, input_size: int, hidden_size: int, dropout: Dropout
    ) -> None:
        super().__init__()
        layer_class = resolve_class(CELLS[settings.cell])
        self.output_size = 2 * hidden_size
        input_sizes = [input_size] + [self.output_size] * (settings.layers - 1)
        self.layers = nn.ModuleList(layer_class(size, hidden_size) for size in input_sizes)
        self.dropout = dropout

    def forward(self, x: Tensor, layout: SequenceLayout) -> Tensor:
        """Return the last layer's states, [time, batch, output_size]."""
        for layer in self.layers:
            x = self.dropout(layer(x, layout))
        return x
