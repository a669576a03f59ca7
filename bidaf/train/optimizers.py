"""Optimizers: `train.optimizer` for dense parameters, and a row-wise one for sparse tables."""

import warnings
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from bidaf.runtime.precision import select_matmul_dtype
from bidaf.train.settings import TrainSettings

_MIN_MUON_DIM = 8  # AdamW optimizes the matrices that have a smaller dimension.
_ADAM_BETAS = 0.9, 0.98
_ADADELTA_RHO, _ADADELTA_EPSILON = 0.9, 1e-6

# torch warns when a capturable optimizer runs eagerly, as the first step of each batch shape does.
warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of [count, rows, columns] near 1, in five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    estimate = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = estimate @ estimate.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        estimate = torch.baddbmm(estimate, polynomial, estimate, beta=3.4445)
    return estimate


class Muon(torch.optim.Optimizer):
    """Unlike `torch.optim.Muon`, batches equal shapes, and uses bfloat16 only where it is fast."""

    def __init__(self, matrices: list[Tensor], lr: Tensor, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})
        self._dtype = select_matmul_dtype(matrices[0].device)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update each matrix by its orthogonalized Nesterov momentum. `closure` is ignored."""
        (group,) = self.param_groups
        matrices_by_shape = defaultdict(list)
        for matrix in group["params"]:
            matrices_by_shape[matrix.shape].append(matrix)
            if not self.state[matrix]:
                self.state[matrix]["velocity"] = torch.zeros_like(matrix)
        for shape, matrices in matrices_by_shape.items():
            grads = [matrix.grad for matrix in matrices]
            velocities = [self.state[matrix]["velocity"] for matrix in matrices]
            torch._foreach_lerp_(velocities, grads, 1 - group["momentum"])
            nesterov_grads = torch.stack(torch._foreach_lerp(grads, velocities, group["momentum"]))
            updates = _orthogonalize(nesterov_grads.to(self._dtype)).float().contiguous()
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            # Match the RMS of AdamW's updates, so that both can use the same learning rate.
            updates *= group["lr"] * (0.2 * max(shape) ** 0.5)
            torch._foreach_sub_(matrices, updates.unbind())


def get_active_rows(table: Tensor) -> tuple[Tensor | slice, Tensor]:
    """Return the indices of the rows of `table` that have a gradient, and that gradient."""
    grad = table.grad
    assert grad is not None
    return (grad._indices()[0], grad._values()) if grad.is_sparse else (slice(None), grad)


class RowWiseOptimizer(torch.optim.Optimizer):
    """Adadelta or bias-corrected RMSprop for an embedding table, with scalar statistics per row.

    The state keys are stored in checkpoints. `squares` and `moves` are the moving averages of the
    squared gradient and of the squared update. `last` is the step of a row's last update
    (Adadelta), and `visits` is its update count (RMSprop).
    """

    def __init__(self, table: Tensor, lr: Tensor, *, use_adadelta: bool) -> None:
        super().__init__([table], {"lr": lr, "capturable": table.is_cuda})
        self._use_adadelta = use_adadelta
        state_keys = "squares", "moves", "last" if use_adadelta else "visits"
        self.state[table] = {key: table.new_zeros(len(table), 1) for key in state_keys}
        self.state[table]["step"] = table.new_zeros(())

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Update only the rows that have a gradient. `closure` is ignored."""
        (group,) = self.param_groups
        (table,) = group["params"]
        state = self.state[table]
        rows, grad = get_active_rows(table)
        step = state["step"].add_(1)
        squared_grad = grad.square().mean(1, keepdim=True)  # [rows, 1]
        if self._use_adadelta:
            # Includes the decay of the steps in which the row had no gradient.
            decay = _ADADELTA_RHO ** (step - state["last"][rows])
            grad_moment = state["squares"][rows] * decay + (1 - _ADADELTA_RHO) * squared_grad
            update_moment = state["moves"][rows] * decay
            numerator = update_moment / _ADADELTA_RHO + _ADADELTA_EPSILON
            scale = (numerator / (grad_moment + _ADADELTA_EPSILON)).sqrt()
            update_moment = update_moment + (1 - _ADADELTA_RHO) * scale.square() * squared_grad
            state["moves"][rows] = update_moment
            state["last"][rows] = step
        else:
            has_grad = squared_grad > 0
            state["visits"][rows] += has_grad
            grad_moment = torch.lerp(
                state["squares"][rows], squared_grad, has_grad * (1 - _ADAM_BETAS[1])
            )
            bias_correction = 1 - _ADAM_BETAS[1] ** state["visits"][rows].clamp(min=1)
            scale = (grad_moment / bias_correction + 1e-16).rsqrt()
        state["squares"][rows] = grad_moment
        table[rows] -= grad * (scale * group["lr"])


def get_sparse_parameters(model: nn.Module) -> list[Tensor]:
    """Return the weights of the embedding tables that have sparse gradients."""
    return [
        module.weight
        for module in model.modules()
        if isinstance(module, nn.Embedding) and module.sparse
    ]


def get_dense_parameters(model: nn.Module) -> list[Tensor]:
    """Return the trainable parameters other than the sparse tables."""
    sparse_parameters = set(get_sparse_parameters(model))
    return [
        parameter
        for parameter in model.parameters()
        if parameter.requires_grad and parameter not in sparse_parameters
    ]


def _get_muon_parameters(model: nn.Module) -> list[Tensor]:
    """Return the trainable weight matrices of the linear and recurrent layers."""
    layers = [module for module in model.modules() if isinstance(module, nn.Linear | nn.RNNBase)]
    layer_parameters = {parameter for layer in layers for parameter in layer.parameters()}
    return [
        parameter
        for parameter in get_dense_parameters(model)
        if parameter in layer_parameters
        and parameter.ndim == 2
        and min(parameter.shape) >= _MIN_MUON_DIM
    ]


def build_optimizers(
    model: nn.Module, settings: TrainSettings, lr: Tensor
) -> list[torch.optim.Optimizer]:
    """Return optimizers that together cover every trainable parameter. Their order is stored.

    `lr` is a tensor on the model's device, so that a CUDA graph reads its current value.
    """
    use_adadelta = settings.optimizer == "adadelta"
    options: dict[str, Any] = {"weight_decay": settings.weight_decay, "capturable": lr.is_cuda}
    optimizers: list[torch.optim.Optimizer] = [
        RowWiseOptimizer(table, lr, use_adadelta=use_adadelta)
        for table in get_sparse_parameters(model)
    ]
    parameters = get_dense_parameters(model)
    if use_adadelta:
        return [*optimizers, torch.optim.Adadelta(parameters, lr, foreach=True, **options)]
    if settings.optimizer == "muon" and (matrices := _get_muon_parameters(model)):
        optimizers.append(Muon(matrices, lr, settings.weight_decay))
        muon_parameters = set(matrices)
        parameters = [parameter for parameter in parameters if parameter not in muon_parameters]
    return [*optimizers, torch.optim.AdamW(parameters, lr, _ADAM_BETAS, fused=True, **options)]
