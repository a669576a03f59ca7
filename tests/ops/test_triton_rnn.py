import os

import pytest
import torch
from torch import nn

from tests.helpers import run_command
from tests.ops.helpers import assert_matches_torch, build_rnns

triton = pytest.importorskip("triton")

from bidaf.ops.rnn.triton import function, kernels  # noqa: E402

parametrize_cells = pytest.mark.parametrize("cell", [nn.LSTM, nn.GRU])
RAGGED_LENGTHS = [9, 1, 4, 9, 2, 2, 3, 1, 6]


@pytest.mark.gpu
@parametrize_cells
@pytest.mark.parametrize(
    ("input_size", "hidden_size", "lengths", "padding"),
    [
        (3, 1, [1], 0),
        (33, 17, RAGGED_LENGTHS, 2),
        (64, 64, RAGGED_LENGTHS * 8, 0),
        (200, 100, [150, 141] * 9, 10),
    ],
)
def test_triton_rnn_on_gpu_matches_torch(cell, input_size, hidden_size, lengths, padding):
    if not function.is_supported(cell(input_size, hidden_size).cuda()):
        pytest.skip("the Triton backend does not support this GPU or hidden size")
    assert_matches_torch(
        function.run_bidirectional_rnn,
        cell,
        input_size,
        hidden_size,
        lengths,
        padding,
        "bfloat16",
        "cuda",
    )


@pytest.mark.gpu
@parametrize_cells
def test_triton_rnn_with_saturated_gates_matches_torch_and_propagates_nan(cell):
    reference, directions = build_rnns(cell, 1, 17)
    x = torch.tensor([-1e30, -300, -40, -9, 0, 9, 40, 300, 1e30, torch.nan]).view(1, -1, 1)
    with torch.autocast("cuda", torch.bfloat16):
        lengths = torch.ones(10, dtype=torch.long).cuda()
        actual = (
            function.run_bidirectional_rnn(x.cuda(), lengths, *(rnn.cuda() for rnn in directions))
            .float()
            .cpu()
        )
    torch.testing.assert_close(actual[:, :-1], reference(x)[0][:, :-1], atol=0.02, rtol=0)
    assert actual[:, -1].isnan().all()


@pytest.mark.parametrize(("capability", "gate_count"), [(80, 4), (90, 3)], ids=["A100", "H100"])
def test_triton_kernels_compile_within_estimated_shared_memory(capability, gate_count):
    """Compilation needs no GPU, so this checks the installed Triton version on any machine."""
    constants = {"GATE_COUNT": gate_count, "HIDDEN_SIZE": 100, "BLOCK_HIDDEN": 128}
    constants |= {"BLOCK_BATCH": function._BLOCK_BATCH, "STAGE_COUNT": function._STAGE_COUNT}
    argument_types = dict.fromkeys(constants, "constexpr") | {
        "bias_hh": "*fp32",
        "lengths": "*i64",
        "batch_size": "i32",
    }
    for kernel in kernels.rnn_forward_kernel, kernels.rnn_backward_kernel:
        signature = {name: argument_types.get(name, "*bf16") for name in kernel.arg_names}
        alignment_hints = {
            (index,): [["tt.divisibility", 16]]
            for index in range(kernel.arg_names.index("lengths"))
        }
        compiled = triton.compile(
            triton.compiler.ASTSource(kernel, signature, constants, alignment_hints),
            triton.backends.compiler.GPUTarget("cuda", capability, 32),
            {"num_warps": function._MAX_WARP_COUNT, "enable_fp_fusion": True},
        )
        assert (
            0 < compiled.metadata.shared <= function.estimate_shared_memory_bytes(gate_count, 100)
        )


def test_triton_rnn_in_interpreter_matches_torch():
    """The interpreter needs no GPU and computes in float32, which allows a tight tolerance."""
    if "TRITON_INTERPRET" not in os.environ:  # Triton reads it on import.
        node_id = f"{__file__}::{test_triton_rnn_in_interpreter_matches_torch.__name__}"
        run_command(
            "pytest", "-q", "-p", "no:cacheprovider", node_id, env={"TRITON_INTERPRET": "1"}
        )
        return
    # The interpreter cannot run the inline assembly in `_tanh`.
    kernels._tanh = lambda x: 2 / (1 + triton.language.exp(-2 * x)) - 1
    for cell in nn.LSTM, nn.GRU:
        assert_matches_torch(function.run_bidirectional_rnn, cell, 3, 1, [1], 0, "float32")
        assert_matches_torch(
            function.run_bidirectional_rnn, cell, 5, 17, RAGGED_LENGTHS, 2, "float32"
        )
