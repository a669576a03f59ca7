"""Comparison of a compiled RNN backend with torch's packed bidirectional RNN."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from bidaf.runtime.precision import autocast_context

TOLERANCES = {"float32": 1e-5, "int16": 2e-3, "bfloat16": 0.03}


def build_rnns(cell, input_size, hidden_size):
    """Return a bidirectional torch RNN, and two unidirectional ones with the same weights."""
    torch.manual_seed(0)
    reference = cell(input_size, hidden_size, bidirectional=True)
    directions = cell(input_size, hidden_size), cell(input_size, hidden_size)
    for rnn, weights in zip(directions, reference.all_weights, strict=True):
        rnn.load_state_dict(dict(zip(rnn.state_dict(), weights, strict=True)))
    return reference, directions


def assert_matches_torch(
    run_rnn, cell, input_size, hidden_size, lengths, padding, precision, device="cpu"
):
    """Compare the output and all gradients. `padding` steps follow the longest sequence."""
    reference, directions = build_rnns(cell, input_size, hidden_size)
    directions = nn.ModuleList(directions).to(device)
    step_count, lengths = max(lengths) + padding, torch.tensor(lengths)
    x = torch.randn(step_count, len(lengths), input_size, requires_grad=True)
    packed = reference(pack_padded_sequence(x, lengths, enforce_sorted=False))[0]
    expected_output = pad_packed_sequence(packed, total_length=step_count)[0]
    with autocast_context(precision, torch.device(device)):
        output = run_rnn(x.to(device), lengths.to(device), *directions).float().cpu()
    d_output = torch.randn_like(output)
    gradients = torch.autograd.grad(output, [x, *directions.parameters()], d_output)
    expected_gradients = torch.autograd.grad(
        expected_output, [x, *reference.parameters()], d_output
    )
    pairs = zip([output, *gradients], [expected_output, *expected_gradients], strict=True)
    for actual, expected in pairs:
        tolerance = TOLERANCES[precision] * max(1, expected.abs().max().item())
        torch.testing.assert_close(actual.cpu(), expected, atol=tolerance, rtol=0)
