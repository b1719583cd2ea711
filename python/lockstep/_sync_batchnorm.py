"""nn.SyncBatchNorm over a Run's replicas. Left alone, it looks for a process group, finds none, and syncs nothing."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

# Every rank's value along a new first dimension.
Stack = Callable[[torch.Tensor], torch.Tensor]


def is_in(model: nn.Module) -> bool:
    return any(isinstance(part, nn.SyncBatchNorm) for part in model.modules())


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: torch.Tensor, stack: Stack, rank: int) -> torch.Tensor:
        ctx.stack, ctx.rank = stack, rank
        return stack(value)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.stack(gradient)[:, ctx.rank].sum(0), None, None


def _normalize(layer: Any, given: torch.Tensor, stack: Stack, rank: int) -> torch.Tensor:
    layer._check_input_dim(given)
    x = given if given.dtype == torch.float64 else given.float()
    own_variance, own_mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0)
    own = torch.stack([own_mean, own_variance, torch.full_like(own_mean, x.numel() // x.shape[1])])
    means, variances, counts = _Gather.apply(own, stack, rank).unbind(1)
    counts = counts.detach()
    count = counts.sum(0)
    mean = (means * counts).sum(0) / count
    variance = ((variances + (means - mean).square()) * counts).sum(0) / count
    if layer.track_running_stats:
        with torch.no_grad():
            layer.num_batches_tracked += 1
            share = 1 / layer.num_batches_tracked if layer.momentum is None else layer.momentum
            layer.running_mean += share * (mean - layer.running_mean)
            layer.running_var += share * (variance * count / (count - 1) - layer.running_var)
    shape = (-1, *[1] * (x.dim() - 2))
    scale = torch.rsqrt(variance + layer.eps) * (1 if layer.weight is None else layer.weight)
    normalized = (x - mean.view(shape)) * scale.view(shape)
    return (normalized if layer.bias is None else normalized + layer.bias.view(shape)).to(given.dtype)


def take_over(stack: Stack, rank: int, in_turn: Callable[[], bool]) -> Callable[[], None]:
    """Returns what undoes it. It works on the class, so that subclasses and copies of the module follow."""
    kind: Any = nn.SyncBatchNorm
    stock = kind.forward

    @torch.compiler.disable
    def forward(layer: nn.SyncBatchNorm, input: torch.Tensor) -> torch.Tensor:
        return _normalize(layer, input, stack, rank) if layer.training and in_turn() else stock(layer, input)

    kind.forward = forward
    return lambda: setattr(kind, "forward", stock)
