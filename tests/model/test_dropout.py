import pytest
import torch

from bidaf.model.dropout import Dropout


@pytest.mark.parametrize("share_mask", [True, False])
def test_dropout_zeroes_fraction_equal_to_rate_and_preserves_mean(share_mask):
    torch.manual_seed(0)
    output = Dropout(0.3, share_mask=share_mask)(torch.ones(3, 200, 200))
    assert (output == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert output.mean() == pytest.approx(1, abs=0.02)
    assert torch.equal(output[0], output[1]) == share_mask
