import functools
import importlib
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from bidaf.data.collation import PaddedSequences
from bidaf.errors import UserError
from bidaf.model.recurrent import GRUPair, LSTMPair
from bidaf.ops.rnn import dispatch
from bidaf.ops.rnn.dispatch import Backend, select_backend
from bidaf.ops.rnn.layout import SequenceLayout
from bidaf.settings import BACKEND_ENV_VAR

CUDA_TENSOR_STUB = SimpleNamespace(is_cpu=False, is_cuda=True, device="cuda:0", shape=(2, 1, 3))


@pytest.fixture(autouse=True)
def default_environment(monkeypatch):
    monkeypatch.delenv(BACKEND_ENV_VAR, raising=False)
    monkeypatch.setattr(dispatch, "_HAS_AMX", False)


def select_cpu_input_backend(cell=nn.LSTM, batch_size=1, grad=True, autocast=False):
    with torch.set_grad_enabled(grad), torch.autocast("cpu", enabled=autocast):
        return select_backend(torch.zeros(2, batch_size, 3), cell, cell(3, 4))


@pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize(
    ("batch_size", "grad", "expected"),
    [(1, True, "cpu"), (1, False, "reference"), (15, False, "reference"), (16, False, "cpu")],
)
def test_select_backend_on_cpu_uses_reference_only_for_small_inference_batch(
    cell, batch_size, grad, expected
):
    importlib.import_module("bidaf.ops.rnn.cpu.function")  # An earlier import must not matter.
    assert select_cpu_input_backend(cell, batch_size, grad) == expected


@pytest.mark.parametrize("cell", [nn.RNN, functools.partial(nn.LSTM, num_layers=2)])
def test_select_backend_for_plugin_cell_returns_reference(cell):
    assert select_cpu_input_backend(cell) is Backend.REFERENCE


def test_select_backend_without_numba_returns_reference(monkeypatch):
    monkeypatch.setattr(dispatch, "_HAS_NUMBA", False)
    assert select_cpu_input_backend() is Backend.REFERENCE


@pytest.mark.parametrize(
    ("cell", "autocast", "expected"),
    [(nn.LSTM, True, "reference"), (nn.LSTM, False, "cpu"), (nn.GRU, True, "cpu")],
)
def test_select_backend_with_amx_uses_reference_only_for_bfloat16_lstm(
    monkeypatch, cell, autocast, expected
):
    monkeypatch.setattr(dispatch, "_HAS_AMX", True)
    assert select_cpu_input_backend(cell, autocast=autocast) == expected


@pytest.mark.parametrize(
    ("has_triton", "autocast", "is_supported", "reason"),
    [
        (True, True, True, None),
        (False, True, True, "Triton is not installed"),
        (True, False, True, "bfloat16 autocast"),
        (True, True, False, "hidden size 4"),
    ],
)
def test_select_backend_on_cuda_uses_triton_only_if_supported(
    monkeypatch, has_triton, autocast, is_supported, reason
):
    pytest.importorskip("triton")
    monkeypatch.setattr(dispatch, "_HAS_TRITON", has_triton)
    monkeypatch.setattr("bidaf.ops.rnn.triton.function.is_supported", lambda rnn: is_supported)
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device_type: autocast)
    arguments = CUDA_TENSOR_STUB, nn.GRU, nn.GRU(3, 4)
    assert select_backend(*arguments) == ("reference" if reason else "triton")
    monkeypatch.setenv(BACKEND_ENV_VAR, "triton")
    if reason is None:
        assert select_backend(*arguments) is Backend.TRITON
    else:
        with pytest.raises(UserError, match=reason):
            select_backend(*arguments)


@pytest.mark.parametrize(
    ("value", "grad", "expected"),
    [("reference", True, "reference"), (" CPU ", False, "cpu"), ("", True, "cpu")],
)
def test_override_takes_precedence_unless_empty(monkeypatch, value, grad, expected):
    monkeypatch.setenv(BACKEND_ENV_VAR, value)
    assert select_cpu_input_backend(grad=grad) == expected


@pytest.mark.parametrize(
    ("value", "cell", "message"),
    [
        ("cudnn", nn.LSTM, "BIDAF_RNN_BACKEND must be one of reference, cpu, triton; got 'cudnn'"),
        ("triton", nn.LSTM, "BIDAF_RNN_BACKEND=triton cannot run.*input is on cpu"),
        ("cpu", nn.RNN, "BIDAF_RNN_BACKEND=cpu cannot run.*cell is RNN"),
        ("cpu", nn.GRU, "BIDAF_RNN_BACKEND=cpu cannot run.*Numba is not installed"),
    ],
)
def test_override_with_unusable_backend_raises_user_error(monkeypatch, value, cell, message):
    monkeypatch.setattr(dispatch, "_HAS_NUMBA", False)
    monkeypatch.setenv(BACKEND_ENV_VAR, value)
    with pytest.raises(UserError, match=message):
        select_cpu_input_backend(cell)


def test_cpu_override_with_cuda_input_raises_user_error(monkeypatch):
    monkeypatch.setenv(BACKEND_ENV_VAR, "cpu")
    with pytest.raises(UserError, match="input is on cuda:0"):
        select_backend(CUDA_TENSOR_STUB, nn.GRU, nn.GRU(3, 4))


@pytest.mark.parametrize("layer_class", [LSTMPair, GRUPair])
def test_layer_with_override_runs_that_backend_and_outputs_match(monkeypatch, layer_class):
    torch.manual_seed(0)
    layer, x = layer_class(3, 4), torch.randn(5, 3, 3)
    layout = SequenceLayout(PaddedSequences(x[:, :, 0], torch.tensor([5, 1, 3])))
    outputs, torch_rnn_calls = [], []
    layer.ahead.register_forward_hook(lambda *_: torch_rnn_calls.append(backend))
    for backend in "cpu", "reference":
        monkeypatch.setenv(BACKEND_ENV_VAR, backend)
        outputs.append(layer(x, layout)[layout.mask.T])
    assert torch_rnn_calls == ["reference"]
    torch.testing.assert_close(*outputs)
