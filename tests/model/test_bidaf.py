import numpy as np
import pytest
import torch

from benchmarks.reference_model import (
    ReferenceBiDAF,
    ReferenceCollator,
    compute_loss,
    pair_parameters,
)
from bidaf.data.collation import Collator
from bidaf.inference.sliding_window import compute_log_probs
from bidaf.runtime.precision import autocast_context
from bidaf.settings import BACKEND_ENV_VAR
from bidaf.train.losses import compute_span_loss
from tests.helpers import CPU, GPU, make_batch
from tests.model.helpers import build_model, get_dummy_resources, get_dummy_split

QUESTION_INDICES = np.arange(0, 140, 13)
OPTIONAL_LAYERS = {
    f"model.{name}": True for name in ("early_attention", "self_attention", "no_answer_head")
}


@pytest.fixture
def split():
    return get_dummy_split()


def run_forward_backward(model, batch, precision="float32"):
    """Return the log-probabilities, and all parameter gradients as one vector."""
    model.zero_grad()
    with autocast_context(precision, batch.spans.device):
        log_probs = model(batch)
    (compute_span_loss(log_probs, batch.spans) / len(batch.spans)).backward()
    gradients = [parameter.grad.flatten().cpu() for parameter in model.parameters()]
    return log_probs, torch.cat(gradients)


def make_collator(model, split, device=CPU):
    return Collator(split, model.embedder.compute_features(split.words), device)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("dropout_masks", ["sequence", "element"])
@pytest.mark.parametrize("preset", ["baseline", "char-lstm", "char-1gru", "char-3gru"])
def test_bidaf_log_probs_and_gradients_match_reference_model(
    split, preset, dropout_masks, backend, monkeypatch
):
    monkeypatch.setenv(BACKEND_ENV_VAR, backend)
    model = build_model(preset, {"model.dropout_masks": dropout_masks})
    reference = ReferenceBiDAF(model.settings, get_dummy_resources())
    pairs = list(pair_parameters(reference, model))
    assert len(pairs) == len(list(model.parameters()))
    with torch.no_grad():
        for parameter, counterpart, view in pairs:
            view(counterpart).copy_(parameter.view(view(counterpart).shape))
    batch = make_batch(model, split, QUESTION_INDICES)
    actual, _ = run_forward_backward(model, batch)
    expected = reference(*ReferenceCollator(reference, split)(QUESTION_INDICES))
    compute_loss(expected, batch.spans).backward()
    is_token = expected > -1e20
    assert expected[is_token].std() > 0.1
    actual = actual[:, :, : is_token.shape[2]]
    torch.testing.assert_close(actual[is_token], expected[is_token], atol=1e-4, rtol=0)
    assert actual[~is_token].exp().sum() == 0
    for parameter, counterpart, view in pairs:
        torch.testing.assert_close(
            parameter.grad.flatten(), view(counterpart.grad).flatten(), atol=1e-4, rtol=0
        )


@pytest.mark.parametrize(("precision", "min_cosine"), [("bfloat16", 0.99), ("int16", 0.9999)])
@pytest.mark.parametrize("preset", ["fast", "char-3gru"])
def test_bidaf_in_16_bits_has_no_nan_and_approximates_float32(split, preset, precision, min_cosine):
    model = build_model(preset, OPTIONAL_LAYERS, weight_scale=1.25)
    batch = make_batch(model, split, QUESTION_INDICES)
    _, expected = run_forward_backward(model, batch)
    log_probs, actual = run_forward_backward(model, batch, precision)
    assert log_probs.dtype == torch.float32 and not log_probs.isnan().any()
    assert torch.cosine_similarity(expected, actual, 0) > min_cosine
    assert not torch.equal(expected, actual)


@pytest.mark.parametrize("window", [400, 32])
@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("fast", OPTIONAL_LAYERS),
        ("char-3gru", {}),  # Only this case encodes a context once for all of its questions.
        *(
            ("baseline", {f"model.{name}": True})
            for name in ("exact_match", "word_match", "early_attention")
        ),
    ],
    ids=str,
)
def test_bidaf_log_probs_are_independent_of_batching(split, preset, overrides, window):
    model = build_model(preset, overrides | {"model.window": window})
    collator = make_collator(model, split)
    batched = compute_log_probs(model, collator)
    for index in QUESTION_INDICES:
        expected = batched.values[:, batched.bounds[index] : batched.bounds[index + 1]]
        actual = compute_log_probs(model, collator, np.array([index])).values
        np.testing.assert_allclose(actual, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("preset", ["baseline", "fast", "char-3gru", "subword-mlp"])
def test_bidaf_on_gpu_matches_cpu(split, preset, precision):
    model = build_model(preset, OPTIONAL_LAYERS if preset == "char-3gru" else {}, weight_scale=1.25)
    _, cpu_gradients = run_forward_backward(model, make_batch(model, split, QUESTION_INDICES))
    cpu_log_probs = compute_log_probs(model, make_collator(model, split))
    _, gpu_gradients = run_forward_backward(
        model.to(GPU), make_batch(model, split, QUESTION_INDICES, GPU), precision
    )
    gpu_log_probs = compute_log_probs(model, make_collator(model, split, GPU))
    min_cosine = 0.99 if precision == "bfloat16" else 0.9999
    assert torch.cosine_similarity(cpu_gradients, gpu_gradients, 0) > min_cosine
    np.testing.assert_allclose(gpu_log_probs.values, cpu_log_probs.values, atol=1e-3, rtol=1e-4)
