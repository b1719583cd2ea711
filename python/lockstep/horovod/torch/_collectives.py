"""Horovod's collectives on tensors. Those with names match by them, in any order, and the others by their order.

A trailing underscore means in place. The async forms return a handle for `poll` and `synchronize`, and the plain forms
are differentiable.
"""

import enum
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lockstep._group import Op, Work
from lockstep.horovod.torch._compression import Compression, Compressor
from lockstep.horovod.torch._job import group

ReduceOp = enum.IntEnum("ReduceOp", "Average Sum Adasum Min Max Product", start=0)
Average, Sum, Adasum, Min, Max, Product = ReduceOp

_OPS = {Average: Op.SUM, Sum: Op.SUM, Min: Op.MIN, Max: Op.MAX, Product: Op.PRODUCT}


def poll(handle: Work) -> bool:
    return handle.done()


def synchronize(handle: Work) -> Any:
    if not isinstance(handle, Work):
        raise TypeError(f"synchronize takes what an async call returned, not a {type(handle).__name__}.")
    return handle.result()


def barrier() -> None:
    group().barrier("barrier").result()


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Tensor, work: Work, gradient_of: Callable[[Tensor], Tensor]) -> Tensor:
        context.gradient_of = gradient_of
        return work.result().detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.gradient_of(gradient), None, None


def check_op(op: ReduceOp | None, average: bool | None = None) -> ReduceOp:
    if op is not None and average is not None:
        raise ValueError("give `op` or `average`, not both.")
    if op is None:
        return Sum if average is not None and not average else Average
    if op not in _OPS:
        raise NotImplementedError(f"lockstep.horovod has no reduction {getattr(op, 'name', op)}.")
    return op


def _scale(tensor: Tensor, factor: float) -> None:
    if factor != 1:
        tensor.copy_(tensor * factor if tensor.is_floating_point() else tensor.double() * factor)


def _copy(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"Horovod's collectives take a tensor, not a {type(tensor).__name__}.")
    return tensor.detach().clone()


def allreduce_async_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Work:
    op, ranks = check_op(op, average), group().size

    def finish(result: Tensor) -> Tensor:
        if op == Average:
            result.div_(ranks, rounding_mode=None if result.is_floating_point() else "trunc")
        _scale(result, postscale_factor)
        return result

    with torch.no_grad():
        _scale(tensor, prescale_factor)
    return (
        group()
        .all_reduce("allreduce for a mean" if op == Average else "allreduce", tensor, _OPS[op], name or "")
        .then(finish)
    )


def allreduce_async(tensor: Tensor, *arguments: Any, **options: Any) -> Work:
    return allreduce_async_(_copy(tensor), *arguments, **options)


def allreduce_(tensor: Tensor, *arguments: Any, **options: Any) -> Tensor:
    return allreduce_async_(tensor, *arguments, **options).result()


def allreduce(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    compression: type[Compressor] = Compression.none,
    op: ReduceOp | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    options: Any = {
        "op": check_op(op, average),
        "prescale_factor": prescale_factor,
        "postscale_factor": postscale_factor,
    }

    def gradient_of(gradient: Tensor) -> Tensor:
        if options["op"] not in (Average, Sum):
            raise NotImplementedError(f"lockstep.horovod has no gradient of an allreduce with {options['op'].name}.")
        return allreduce(gradient, **options)

    small, context = compression.compress(tensor)
    work = allreduce_async(small, name=name, **options)
    return compression.decompress(_Differentiable.apply(small, work, gradient_of), context)


def allgather_async(tensor: Tensor, name: str | None = None) -> Work:
    """Joins the ranks' tensors along the first dimension, in which alone they may differ."""
    return group().exchange("allgather", torch.atleast_1d(tensor), name=name or "")


def allgather(tensor: Tensor, name: str | None = None) -> Tensor:
    work, shape = allgather_async(tensor, name), tensor.shape
    rows = work.received
    return _Differentiable.apply(
        tensor, work, lambda whole: allreduce(whole).split(list(rows))[group().rank].view(shape)
    )


def broadcast_async_(tensor: Tensor, root_rank: int, name: str | None = None) -> Work:
    return group().broadcast("broadcast", tensor, root_rank, name or "")


def broadcast_async(tensor: Tensor, root_rank: int, name: str | None = None) -> Work:
    return broadcast_async_(_copy(tensor), root_rank, name)


def broadcast_(tensor: Tensor, root_rank: int, name: str | None = None) -> Tensor:
    return broadcast_async_(tensor, root_rank, name).result()


def broadcast(tensor: Tensor, root_rank: int, name: str | None = None) -> Tensor:
    work = broadcast_async(tensor, root_rank, name)
    return _Differentiable.apply(tensor, work, lambda gradient: allreduce(gradient) * (group().rank == root_rank))


def _start_alltoall(tensor: Tensor, splits: Tensor | Sequence[int] | None, name: str | None) -> Work:
    rows = group().even_splits("alltoall", tensor) if splits is None else torch.as_tensor(splits).tolist()
    if not rows or not all(isinstance(count, int) for count in rows):
        raise ValueError(f"alltoall's splits must be a whole number for each rank, not {rows}.")
    return group().exchange("alltoall", tensor, rows, name or "")


def alltoall_async(tensor: Tensor, splits: Tensor | Sequence[int] | None = None, name: str | None = None) -> Work:
    """Its result is what came, and how many rows of that each rank sent."""
    work = _start_alltoall(tensor, splits, name)
    rows = work.received
    return work.then(lambda output: (output, torch.tensor(list(rows), dtype=torch.int32)))


def alltoall(
    tensor: Tensor, splits: Tensor | Sequence[int] | None = None, name: str | None = None
) -> Tensor | tuple[Tensor, Tensor]:
    """Sends splits[r] rows to rank r, or as many to each. With `splits`, it also returns the rows from each rank."""
    work = _start_alltoall(tensor, splits, name)
    rows = work.received
    output = _Differentiable.apply(tensor, work, lambda gradient: alltoall(gradient, list(rows))[0])
    return output if splits is None else (output, torch.tensor(list(rows), dtype=torch.int32))
