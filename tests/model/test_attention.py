import pytest
import torch

from bidaf.model.attention import BidirectionalAttention
from bidaf.model.dropout import Dropout


@pytest.mark.parametrize("init_as_dot_product", [True, False])
def test_attention_initialized_as_dot_product_aligns_equal_words(init_as_dot_product):
    torch.manual_seed(0)
    words = torch.randn(30, 1, 64)
    attention = BidirectionalAttention(64, Dropout(0), init_as_dot_product)
    similarity = attention.compute_similarity(words, words)
    assert similarity[0].argmax(1).equal(torch.arange(30)) == init_as_dot_product
