import torch
from torch import nn

from bidaf.train.ema import ExponentialMovingAverage


def test_ema_of_sparse_table_matches_dense_average():
    torch.manual_seed(0)
    table = nn.Embedding(30, 4, sparse=True)
    ema = ExponentialMovingAverage(nn.Sequential(table, nn.Linear(4, 1)), 0.9)
    expected = table.weight.detach().clone()
    for step in range(1, 120):
        table.zero_grad()
        table(torch.randint(30, (3,))).sum().backward()
        table.weight.grad = table.weight.grad.coalesce()
        ema.update_before_step()
        table.weight.data -= 0.1 * table.weight.grad
        ema.update_after_step(step)
        expected.lerp_(table.weight.detach(), 1 - min(0.9, (1 + step) / (10 + step)))
    with ema.swap_in_averaged_weights():
        torch.testing.assert_close(table.weight, expected)
