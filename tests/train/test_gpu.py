import gc

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from bidaf.data.collation import PaddedSequences
from bidaf.model.recurrent import GRUPair, SequenceLayout
from bidaf.model.settings import CELLS
from bidaf.runtime.precision import autocast_context
from bidaf.runtime.state_dicts import deserialize_state_dict, serialize_state_dict
from tests.helpers import CPU, GPU, build_trainer, run_command, train_steps

pytestmark = pytest.mark.gpu
parametrize_optimizers = pytest.mark.parametrize("optimizer", ["adadelta", "adamw", "muon"])
GRU_WITH_TRAINABLE_WORDS = {"model.words.trainable_copy": True, "model.encoder.cell": "gru"}


def flatten_weights(trainer):
    return parameters_to_vector(trainer.model.parameters()).detach().cpu()


def assert_updates_close(initial_weights, trainer, other_trainer, tolerance):
    """Compare approximately: a GPU sums some gradients in a nondeterministic order."""
    difference = (flatten_weights(trainer) - flatten_weights(other_trainer)).norm()
    assert difference < tolerance * (flatten_weights(trainer) - initial_weights).norm()
    nll = [
        each.predict_dev_log_probs().compute_nll(each.dev.spans)
        for each in (trainer, other_trainer)
    ]
    assert nll[0] == pytest.approx(nll[1], abs=0.02)


@parametrize_optimizers
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_cuda_graph_replay_matches_eager_steps(preprocessor, optimizer, precision):
    overrides = GRU_WITH_TRAINABLE_WORDS | {
        "train.optimizer": optimizer,
        "train.precision": precision,
    }
    replayed, eager = (build_trainer(preprocessor, "fast", overrides, device=GPU) for _ in range(2))
    eager._graph_cache = None
    initial_weights, forward_calls = flatten_weights(eager), []
    replayed.model.register_forward_pre_hook(lambda *_: forward_calls.append(1))
    for trainer in replayed, eager:
        train_steps(trainer, 8).predict_dev_log_probs()
    forward_calls.clear()
    for trainer in replayed, eager:
        train_steps(trainer, 8)
    assert len(forward_calls) < 6
    assert_updates_close(initial_weights, replayed, eager, 0.05)


@pytest.mark.parametrize("hidden_size", [32, 300], ids=["compiled", "cuDNN"])
def test_recurrent_layer_in_bfloat16_preserves_small_gradients(hidden_size):
    layer, inputs = (
        GRUPair(8, hidden_size).to(GPU),
        torch.randn(5, 4, 8, device=GPU, requires_grad=True),
    )
    layout = SequenceLayout(PaddedSequences(inputs[:, :, 0], torch.full([4], 5, device=GPU)))
    gradients = []
    for precision in "float32", "bfloat16":
        with autocast_context(precision, GPU):
            outputs = layer(inputs, layout).float()
        gradients += torch.autograd.grad(outputs.sum() * 1e-10, inputs)
    assert (gradients[1] - gradients[0]).norm() < 0.03 * gradients[0].norm()


@parametrize_optimizers
@pytest.mark.parametrize("devices", [(GPU, GPU), (CPU, GPU), (GPU, CPU)], ids=str)
def test_trainer_resumed_on_either_device_matches_uninterrupted(preprocessor, optimizer, devices):
    overrides = GRU_WITH_TRAINABLE_WORDS | {
        "train.optimizer": optimizer,
        "train.precision": "float32",
    }
    uninterrupted, resumed = (
        build_trainer(preprocessor, "fast", overrides | {"model.dropout": 0}, device=device)
        for device in devices
    )
    resumed.load_state_dict(
        deserialize_state_dict(
            serialize_state_dict(train_steps(uninterrupted, 6).state_dict()), "state"
        )
    )
    assert_updates_close(
        flatten_weights(uninterrupted), train_steps(uninterrupted, 6), train_steps(resumed, 6), 0.1
    )


@pytest.mark.parametrize("preset", ["fast", "baseline", "unfrozen-subword"])
def test_train_step_after_graph_capture_does_not_synchronize(preprocessor, preset):
    trainer = build_trainer(preprocessor, preset, device=GPU)
    for _ in range(2):  # Captures every batch shape first, because a capture synchronizes.
        train_steps(trainer, 5).step = 0
    torch.cuda.set_sync_debug_mode("error")
    try:
        train_steps(trainer, 5).copy_loss_and_gradient_norm()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not trainer.has_diverged


def test_plugin_on_gpu_runs_at_every_step(preprocessor, monkeypatch):
    forward_calls = []

    class CountingCell(GRUPair):
        def forward(self, inputs, layout):
            forward_calls.append(1)
            return super().forward(inputs, layout)

    monkeypatch.setitem(CELLS, "counted", CountingCell)
    train_steps(
        build_trainer(preprocessor, "fast", {"model.modelling.cell": "counted"}, device=GPU), 12
    )
    assert len(forward_calls) == 12


def test_train_step_on_gpu_out_of_memory_uses_micro_batches(preprocessor):
    overrides = {"train.batch_size": 1024, "model.hidden": 256, "train.crop": None}
    trainer = train_steps(build_trainer(preprocessor, "fast", overrides, epochs=9, device=GPU), 1)
    gc.collect()
    torch.cuda.empty_cache()
    idle_bytes = torch.cuda.memory_reserved()
    train_steps(trainer, 1)
    limit_bytes = (idle_bytes + torch.cuda.memory_reserved()) / 2
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    try:
        train_steps(trainer, 6)
        assert np.isfinite(trainer.predict_dev_log_probs().values).all()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert trainer.micro_batch_count > 1 and trainer.step == 8


def test_training_without_c_compiler_falls_back_to_cudnn(tmp_path):
    env = {"CC": str(tmp_path / "none"), "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    process = run_command("bidaf", "train", "fast", "--demo", "--out", tmp_path / "run", env=env)
    assert "cuDNN" in process.stderr and "F1" in process.stdout
