"""The reference backend: two unidirectional torch RNNs over right-padded input.

Packed sequences cannot use torch's fastest kernels. Two unidirectional RNNs give the same result
if the second reads each sequence reversed within its length, because the padding then comes last
in both directions.
"""

import torch
from torch import Tensor, nn

from bidaf.ops.rnn.layout import SequenceLayout


def run_bidirectional_rnn(
    x: Tensor, layout: SequenceLayout, forward_rnn: nn.Module, reverse_rnn: nn.Module
) -> Tensor:
    """Return the hidden states, [time, batch, 2 * hidden]. Values at padding are unspecified."""
    if x.is_cuda and torch.is_autocast_enabled("cuda"):
        # Autocast would run cuDNN in float16, in which small gradients underflow.
        with torch.autocast("cuda", enabled=False):
            return run_bidirectional_rnn(x.float(), layout, forward_rnn, reverse_rnn).bfloat16()
    forward_states, reverse_states = forward_rnn(x)[0], reverse_rnn(layout.reverse(x))[0]
    return torch.cat([forward_states, layout.reverse(reverse_states)], 2)
