import numpy as np
import pytest
import torch

from bidaf.data.types import Answer
from bidaf.train.losses import compute_plausible_answer_loss, compute_span_loss
from tests.helpers import make_batch, make_question, make_split
from tests.model.helpers import build_model


def test_span_loss_no_answer_weight_scales_only_unanswerable_examples():
    log_probs, spans = -torch.arange(12.0).view(2, 2, 3), torch.tensor([[0, 0], [1, 2]])
    assert compute_span_loss(log_probs, spans, 1.5) == 1.5 * (0 + 6) + (4 + 11)


def test_plausible_answer_loss_gradient_skips_other_questions_and_null_token():
    split = make_split(
        make_question("Ann Lee built it.", id="a")._replace(plausible=Answer("Lee", 4)),
        make_question("", id="b"),
        make_question("A b.", "b"),
    )
    model = build_model("fast")
    batch = make_batch(model, split, np.arange(3))
    assert batch.plausible_starts.tolist() == [2, 0, 0]
    log_probs = model(batch).detach().requires_grad_()
    loss = compute_plausible_answer_loss(log_probs, batch.plausible_starts)
    loss.backward()
    assert loss.item() == pytest.approx(-log_probs[0, 0, 1:].log_softmax(0)[1].item())
    assert log_probs.grad.nonzero().tolist() == [[0, 0, token] for token in range(1, 6)]
