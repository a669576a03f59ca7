"""The documented interface of plugin cells."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from bidaf.data.collation import PaddedSequences
from bidaf.model.recurrent import LSTMPair, SequenceLayout
from bidaf.model.settings import CELLS
from bidaf.runtime.precision import autocast_context
from tests.helpers import CPU, make_batch
from tests.model.helpers import build_model, get_dummy_split


class ElmanPair(LSTMPair):
    one_way = nn.RNN


def test_plugin_cell_with_custom_one_way_matches_packed_bidirectional_rnn():
    torch.manual_seed(0)
    layer, reference = ElmanPair(3, 4), nn.RNN(3, 4, bidirectional=True)
    reference.load_state_dict(dict(zip(reference.state_dict(), layer.parameters(), strict=True)))
    x, lengths = torch.randn(5, 3, 3), torch.tensor([5, 1, 3])
    layout = SequenceLayout(PaddedSequences(x[:, :, 0], lengths))
    packed = pack_padded_sequence(x, lengths, enforce_sorted=False)
    expected, _ = pad_packed_sequence(reference(packed)[0])
    torch.testing.assert_close(layer(x, layout)[layout.mask.T], expected[layout.mask.T])


@pytest.mark.parametrize("precision", ["float32", "int16", "bfloat16"])
def test_plugin_cell_with_custom_forward_receives_documented_shapes(monkeypatch, precision):
    input_sizes = []

    class CustomPair(ElmanPair):
        def forward(self, x, layout):
            step_count, batch_size, input_size = x.shape
            input_sizes.append(input_size)
            assert input_size == self.ahead.input_size
            assert x.dtype == torch.float32 or (precision, x.dtype) == ("bfloat16", torch.bfloat16)
            assert (layout.lengths.shape, layout.lengths.dtype) == ((batch_size,), torch.int64)
            assert (layout.mask.shape, layout.mask.dtype) == ((batch_size, step_count), torch.bool)
            assert torch.equal(layout.mask.sum(1), layout.lengths)
            reverse_states = layout.reverse(self.back(layout.reverse(x))[0])
            return torch.cat([self.ahead(x)[0], reverse_states], 2).float()

    monkeypatch.setitem(CELLS, "custom", CustomPair)
    overrides = {f"model.{stack}.cell": "custom" for stack in ("encoder", "modelling", "output")}
    model = build_model("baseline", overrides)
    with autocast_context(precision, CPU):
        log_probs = model(make_batch(model, get_dummy_split(), np.arange(3)))
    assert input_sizes == [12, 12, 8 * 12, 2 * 12, 2 * 12]
    assert not log_probs.isnan().any()
