import gc
import pickle
import random
import weakref

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from bidaf.model.recurrent import GRUPair
from bidaf.model.settings import CELLS
from bidaf.runtime.state_dicts import deserialize_state_dict, serialize_state_dict
from tests.helpers import build_trainer, train_steps

TRAINABLE_WORDS = {"model.words.trainable_copy": True}
parametrize_optimizers = pytest.mark.parametrize("optimizer", ["adadelta", "adamw", "muon"])


def serialize_state(trainer):
    return serialize_state_dict(trainer.state_dict())


def get_global_rng_states():
    return torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()), random.getstate()


def assert_gradients_close(trainer, expected_trainer):
    pairs = zip(trainer.model.parameters(), expected_trainer.model.parameters(), strict=True)
    for actual, expected in pairs:
        torch.testing.assert_close(actual.grad, expected.grad, atol=1e-5, rtol=1e-3)


@pytest.fixture
def dropout_plugin(monkeypatch):
    """Return overrides for a plugin cell that uses the default generator, even in eval mode."""

    class DropoutCell(GRUPair):
        def forward(self, inputs, layout):
            return F.dropout(super().forward(inputs, layout), 0.5)

    monkeypatch.setitem(CELLS, "dropout", DropoutCell)
    return {"model.modelling.cell": "dropout"}


def test_copy_loss_and_gradient_norm_is_independent_of_micro_batches_and_later_steps(preprocessor):
    overrides = {"model.dropout": 0, "train.precision": "float32", "train.clip": 1e9}
    full, split = (build_trainer(preprocessor, "fast", overrides) for _ in range(2))
    split.micro_batch_count = 3
    values = train_steps(full, 1).copy_loss_and_gradient_norm()
    norm = torch.cat([parameter.grad.flatten() for parameter in full.model.parameters()]).norm()
    train_steps(full, 1)
    assert values[1].item() == pytest.approx(norm.item(), rel=1e-4) and 2 < values[0] < 20
    actual = train_steps(split, 1).copy_loss_and_gradient_norm()
    torch.testing.assert_close(actual, values, rtol=1e-3, atol=0)


@parametrize_optimizers
def test_trainer_after_resume_is_bit_identical(preprocessor, optimizer):
    overrides = TRAINABLE_WORDS | {"train.optimizer": optimizer, "model.encoder.cell": "gru"}
    uninterrupted = train_steps(build_trainer(preprocessor, "fast", overrides), 4)
    saved_state = serialize_state(uninterrupted)
    resumed = build_trainer(preprocessor, "fast", overrides)
    resumed.load_state_dict(deserialize_state_dict(saved_state, "state"))
    expected_state = serialize_state(train_steps(uninterrupted, 4))
    assert serialize_state(train_steps(resumed, 4)) == expected_state != saved_state


def test_trainer_with_random_plugin_after_resume_is_bit_identical(preprocessor, dropout_plugin):
    uninterrupted = train_steps(build_trainer(preprocessor, "fast", dropout_plugin), 2)
    resumed = build_trainer(preprocessor, "fast", dropout_plugin)
    resumed.load_state_dict(deserialize_state_dict(serialize_state(uninterrupted), "state"))
    results = []
    for caller_seed, trainer in enumerate((uninterrupted, resumed)):
        torch.manual_seed(caller_seed)
        log_probs = trainer.predict_dev_log_probs().values.tobytes()
        results.append((log_probs, serialize_state(train_steps(trainer, 2))))
    assert results[0] == results[1]


def test_trainers_with_interleaved_steps_match_isolated_trainers(preprocessor, dropout_plugin):
    configs = [dropout_plugin | {"train.seed": seed} for seed in (1, 2)]
    expected_states = [
        serialize_state(train_steps(build_trainer(preprocessor, "fast", config), 3))
        for config in configs
    ]
    trainers = [build_trainer(preprocessor, "fast", config) for config in configs]
    for _ in range(3):
        for trainer in trainers:
            trainer.train_step()
            torch.rand(1)  # The caller's own sampling must not affect a trainer either.
    assert [serialize_state(trainer) for trainer in trainers] == expected_states
    assert expected_states[0] != expected_states[1]


def test_trainer_on_cpu_leaves_global_rng_states_unchanged(preprocessor, dropout_plugin):
    build_trainer(preprocessor)  # Caches the assets, so that no preprocessing runs below.
    torch.manual_seed(123)
    expected_states = get_global_rng_states()
    trainer = build_trainer(preprocessor, "fast", dropout_plugin)
    assert get_global_rng_states() == expected_states
    train_steps(trainer, 2)
    assert get_global_rng_states() == expected_states
    trainer.create_evaluator().compute_metrics(trainer.predict_dev_log_probs())
    trainer.load_state_dict(trainer.state_dict())
    assert get_global_rng_states() == expected_states

    trainer.model.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.train_step()
    assert get_global_rng_states() == expected_states


def test_train_step_samples_different_dropout_masks_at_each_step(preprocessor):
    trainer, masks = build_trainer(preprocessor), set()
    trainer.model.register_forward_pre_hook(
        lambda *_: masks.add(tuple(F.dropout(torch.ones(64)).tolist()))
    )
    train_steps(trainer, 3)
    assert len(masks) == 3


def test_trainer_after_evaluation_is_freed_without_garbage_collection(preprocessor):
    build_trainer(preprocessor)  # The first optimizer's lazy imports retain their callers' frames.
    trainer = build_trainer(preprocessor)
    trainer.predict_dev_log_probs()
    reference = weakref.ref(trainer)
    gc.disable()
    try:
        del trainer
        assert reference() is None
    finally:
        gc.enable()


@parametrize_optimizers
def test_train_step_with_trainable_table_updates_only_active_rows(preprocessor, optimizer):
    overrides = TRAINABLE_WORDS | {"train.optimizer": optimizer}
    trainer = train_steps(build_trainer(preprocessor, "fast", overrides), 1)
    table = trainer.model.embedder.parts["words"].change.weight
    previous_table = table.detach().clone()
    train_steps(trainer, 1)
    changed_rows = (table != previous_table).any(1).nonzero()[:, 0]
    assert table.grad.is_sparse and 0 < len(changed_rows) < len(table) / 4
    assert set(changed_rows.tolist()) <= set(table.grad._indices()[0].tolist())


def test_train_step_on_out_of_memory_accumulates_the_same_gradient(preprocessor):
    overrides = {"model.dropout": 0, "train.precision": "float32"}
    unlimited, limited = (build_trainer(preprocessor, "fast", overrides) for _ in range(2))

    def raise_on_large_batch(model, args):
        if len(args[0].spans) > 10:
            raise torch.OutOfMemoryError

    limited.model.register_forward_pre_hook(raise_on_large_batch)
    assert_gradients_close(train_steps(limited, 1), train_steps(unlimited, 1))
    assert (limited.micro_batch_count, limited.example_count) == (4, unlimited.example_count)


def test_train_step_above_cpu_token_limit_accumulates_the_same_gradient(preprocessor, monkeypatch):
    overrides = {"model.dropout": 0, "train.precision": "float32", "train.crop": None}
    unlimited, limited = (build_trainer(preprocessor, "fast", overrides) for _ in range(2))
    batch, micro_batch_sizes = train_steps(unlimited, 1).batch_sampler.get_batch(0), []
    monkeypatch.setattr("bidaf.train.trainer.MAX_CPU_MICRO_BATCH_TOKENS", 20 * batch.length.max())
    limited.model.register_forward_pre_hook(
        lambda _, args: micro_batch_sizes.append(len(args[0].spans))
    )
    train_steps(limited, 1)
    assert (len(batch), micro_batch_sizes) == (32, [16, 16])
    assert_gradients_close(limited, unlimited)


def test_trainer_neither_stores_frozen_vectors_nor_updates_frozen_subwords(preprocessor):
    subwords = {"encoder": "cnn", "pretrained": "train:word2vec", "frozen": True, "dim": 8}
    trainer = build_trainer(preprocessor, "fast", {"model.subwords": subwords})
    table = trainer.model.embedder.parts["subwords"].table
    initial_table = table.clone()
    assert not [name for name in train_steps(trainer, 2).state_dict() if ".words." in name]
    assert initial_table.any() and torch.equal(initial_table, table)


def test_embedding_dropout_when_set_overrides_model_dropout(preprocessor):
    overrides = {
        "model.dropout": 0.2,
        "model.subwords.encoder": "cnn",
        "model.subwords.dropout": 0.5,
        "model.words.dropout": 0,
    }
    dropouts = build_trainer(preprocessor, "fast", overrides).model.embedder.dropouts
    dropout_rates = {name: dropout.rate for name, dropout in dropouts.items()}
    assert dropout_rates == {"words": 0, "chars": 0.2, "subwords": 0.5}
