import pytest
import torch

from bidaf.model.verifier import _compute_proximity_log_weights


@pytest.mark.parametrize("length", [1, 2, 30, 4000])
def test_proximity_weights_decay_exponentially_with_distance(length):
    log_probs = (torch.randn(2, length, generator=torch.manual_seed(0)) * 5).log_softmax(1)
    distance = (torch.arange(length)[:, None] - torch.arange(length)).abs()
    expected = (log_probs[:, :, None] - distance / 6).logsumexp(1)
    actual = _compute_proximity_log_weights(log_probs)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
