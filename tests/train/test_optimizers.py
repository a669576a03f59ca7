import pytest
import torch
from torch import nn

from bidaf.train.optimizers import Muon, RowWiseOptimizer


@pytest.mark.parametrize("use_adadelta", [True, False])
def test_row_wise_optimizer_with_sparse_gradients_matches_dense(use_adadelta):
    torch.manual_seed(0)
    sparse_table, dense_table = (nn.Parameter(torch.zeros(30, 4)) for _ in range(2))
    optimizers = [
        RowWiseOptimizer(table, torch.tensor(0.1), use_adadelta=use_adadelta)
        for table in (sparse_table, dense_table)
    ]
    for _ in range(40):
        dense_table.grad = torch.randn(30, 4) * (torch.rand(30, 1) < 0.05)
        sparse_table.grad = dense_table.grad.to_sparse(1)
        for optimizer in optimizers:
            optimizer.step()
    assert 0 < sparse_table.any(1).sum() < 30
    torch.testing.assert_close(sparse_table, dense_table, atol=1e-6, rtol=1e-4)


def test_muon_with_equal_gradients_matches_torch():
    torch.manual_seed(0)
    actual, expected = (nn.Parameter(torch.zeros(48, 16)) for _ in range(2))
    reference = torch.optim.Muon([expected], 0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    optimizers = Muon([actual], torch.tensor(0.01), 0.1), reference
    for _ in range(5):
        actual.grad = torch.randn(48, 16)
        expected.grad = actual.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (actual - expected).norm() < 0.03 * expected.norm()
