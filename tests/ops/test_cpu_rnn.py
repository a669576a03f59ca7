import os
import subprocess
import sys

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from bidaf.ops.rnn.cpu.function import run_bidirectional_rnn
from bidaf.runtime.precision import autocast_context
from tests.helpers import CPU, ROOT
from tests.ops.helpers import TOLERANCES, assert_matches_torch, build_rnns


@pytest.fixture(autouse=True)
def restore_thread_count():
    thread_count = torch.get_num_threads()
    yield
    torch.set_num_threads(thread_count)


def assert_cpu_backend_matches_torch(
    cell, input_size, hidden_size, lengths, padding, thread_count, precision
):
    torch.set_num_threads(thread_count)
    assert_matches_torch(
        run_bidirectional_rnn, cell, input_size, hidden_size, lengths, padding, precision
    )
    assert torch.get_num_threads() == thread_count


@given(
    cell=st.sampled_from([nn.LSTM, nn.GRU]),
    input_size=st.integers(1, 70),
    hidden_size=st.integers(1, 70),
    lengths=st.lists(st.integers(1, 9), min_size=1, max_size=7),
    padding=st.integers(0, 2),
    thread_count=st.integers(1, 3),
    precision=st.sampled_from(list(TOLERANCES)),
)
@example(nn.LSTM, 33, 129, [5, 2] * 70, 1, 2, "bfloat16")
@example(nn.GRU, 33, 129, [5, 2] * 70, 1, 2, "int16")
def test_cpu_rnn_with_any_shape_matches_torch(
    cell, input_size, hidden_size, lengths, padding, thread_count, precision
):
    assert_cpu_backend_matches_torch(
        cell, input_size, hidden_size, lengths, padding, thread_count, precision
    )


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
def test_cpu_rnn_with_multiple_chunks_matches_torch(cell, precision):
    assert_cpu_backend_matches_torch(cell, 33, 129, [5, 2] * 70 + [9], 1, 1, precision)


@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
def test_cpu_rnn_with_saturated_gates_matches_torch_and_propagates_nan(cell):
    reference, directions = build_rnns(cell, 1, 8)
    x = torch.tensor([-1e30, -300, -40, -9, 0, 9, 40, 300, 1e30, torch.nan]).view(1, -1, 1)
    actual = run_bidirectional_rnn(x, torch.ones(10, dtype=torch.long), *directions)
    torch.testing.assert_close(actual[:, :-1], reference(x)[0][:, :-1], atol=2e-6, rtol=0)
    assert actual[:, -1].isnan().all()


def run_forward_backward(directions, x, d_output, precision):
    x = x.clone().requires_grad_()
    with autocast_context(precision, CPU):
        actual = run_bidirectional_rnn(x, torch.full([x.shape[1]], len(x)), *directions)
    return actual, *torch.autograd.grad(
        actual, [x, *nn.ModuleList(directions).parameters()], d_output
    )


@pytest.mark.parametrize("scale", [0, 1e-12, 1, 1e12])
@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
def test_cpu_rnn_in_int16_neither_overflows_nor_underflows(cell, scale):
    """Parallel operands give the largest possible int32 accumulators."""
    _, directions = build_rnns(cell, 2000, 8)
    for weight in nn.ModuleList(directions).parameters():
        nn.init.constant_(weight, 1 / 2000)
    x, d_output = torch.ones(40, 16, 2000), torch.full((40, 16, 16), scale * 1.0)
    float32_results, int16_results = (
        run_forward_backward(directions, x, d_output, precision)
        for precision in ("float32", "int16")
    )
    assert not torch.equal(float32_results[0], int16_results[0])
    for expected, actual in zip(float32_results, int16_results, strict=True):
        torch.testing.assert_close(
            actual, expected, atol=3e-3 * expected.abs().max().item(), rtol=0
        )


@pytest.mark.parametrize("non_finite_value", [torch.nan, torch.inf])
def test_cpu_rnn_in_int16_propagates_non_finite_input_within_its_sequence(non_finite_value):
    _, directions = build_rnns(nn.LSTM, 5, 8)
    x = torch.randn(3, 4, 5)
    x[1, 2, 0] = non_finite_value
    actual, _, d_weight, *_ = run_forward_backward(directions, x, torch.ones(3, 4, 16), "int16")
    assert actual[1].isnan().any(1).tolist() == [False, False, True, False]
    assert d_weight.isnan().any()


def test_cpu_rnn_without_simd_extensions_matches_torch():
    node_id = f"{__file__}::{test_cpu_rnn_with_multiple_chunks_matches_torch.__name__}"
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", node_id],
        env=os.environ | {"NUMBA_CPU_NAME": "generic"},
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert result.returncode == 0, result.stdout
