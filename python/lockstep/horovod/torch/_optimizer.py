"""DistributedOptimizer, which averages each gradient as soon as backward has finished it."""

import contextlib
import itertools
import warnings
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from lockstep._group import Work
from lockstep.horovod.torch._collectives import Average, ReduceOp, allreduce_async_, check_op
from lockstep.horovod.torch._compression import Compression, Compressor

_numbers = itertools.count()


class _Gradients:
    """One optimizer's, from their hooks until they are averaged."""

    def __init__(self, optimizer: Any, names: dict[Tensor, str], options: dict[str, Any]) -> None:
        self.optimizer, self.names = weakref.proxy(optimizer), names
        self.passes_per_step: int = options.pop("backward_passes_per_step")
        self.compression: type[Compressor] = options.pop("compression")
        self.sparse_as_dense: bool = options.pop("sparse_as_dense")
        self.reduction = options
        self.number = next(_numbers)
        self.hooks: dict[Tensor, Any] = {}
        self.passes: Counter[Tensor] = Counter()
        self.works: dict[Tensor, Work] = {}
        self.synchronized = self.skipping = False
        self.watch()

    def watch(self) -> list[Tensor]:
        """The trainable parameters, some of which may have been added or thawed since the last call."""
        parameters = [one for group in self.optimizer.param_groups for one in group["params"]]
        for index, parameter in enumerate(parameters):
            if parameter.requires_grad and parameter not in self.hooks:
                self.names.setdefault(parameter, f"parameter {index}")
                self.hooks[parameter] = parameter.register_post_accumulate_grad_hook(self.on_gradient)
        return [parameter for parameter in parameters if parameter.requires_grad]

    def unhook(self) -> None:
        for hook in self.hooks.values():
            hook.remove()

    def on_gradient(self, parameter: Tensor) -> None:
        if parameter in self.works:
            raise AssertionError(
                f"{self.names[parameter]} got more than backward_passes_per_step = {self.passes_per_step} gradients "
                "before step().\nRaise that option to add more of them up."
            )
        self.synchronized = False
        self.passes[parameter] += 1
        if self.passes[parameter] == self.passes_per_step:
            self.send(parameter)

    def send(self, parameter: Tensor) -> None:
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        if parameter.grad.is_sparse:
            if not self.sparse_as_dense:
                raise NotImplementedError(f"{self.names[parameter]} has a sparse gradient.\nSet sparse_as_dense=True.")
            parameter.grad = parameter.grad.to_dense()
        small, context = self.compression.compress(parameter.grad)
        work = allreduce_async_(small, name=f"optimizer {self.number}, {self.names[parameter]}", **self.reduction)
        self.works[parameter] = work.then(lambda mean: self.compression.decompress(mean, context))

    def synchronize(self) -> None:
        for parameter in self.watch():
            if parameter not in self.works:
                self.send(parameter)
        works, self.works = self.works, {}
        self.passes.clear()
        for parameter, work in works.items():
            parameter.grad = work.result()
        self.synchronized = True

    def before_step(self, _optimizer: object, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        closure = options.get("closure", arguments[1] if len(arguments) > 1 else None)
        if closure is not None and not self.skipping:

            def evaluate() -> Any:
                loss = closure()
                self.synchronize()
                return loss

            return arguments[:1], options | {"closure": evaluate}
        if not self.skipping:
            if self.synchronized:
                warnings.warn(
                    "step() averages the gradients again after synchronize(). Call it under skip_synchronize().",
                    stacklevel=3,
                )
            self.synchronize()
        self.synchronized = False
        return None


class _Distributed:
    """What DistributedOptimizer adds to an optimizer's class."""

    _gradients: _Gradients

    def synchronize(self) -> None:
        """Waits until the gradients are averaged, as for clipping them."""
        self._gradients.synchronize()

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """In this, step() takes the gradients as they are."""
        self._gradients.skipping = True
        try:
            yield
        finally:
            self._gradients.skipping = False

    def set_backward_passes_per_step(self, passes: int) -> None:
        self._gradients.passes_per_step = _checked_passes(passes)

    def zero_grad(self, *arguments: Any, **options: Any) -> None:
        if self._gradients.works:
            raise AssertionError(
                "zero_grad() was called after backward(), while the gradients are being averaged.\n"
                "Call step() or synchronize() first."
            )
        self._gradients.passes.clear()
        base: Any = super()
        base.zero_grad(*arguments, **options)


def _checked_passes(passes: int) -> int:
    if passes < 1:
        raise ValueError(f"backward_passes_per_step must be at least 1, not {passes}.")
    return passes


def _names(optimizer: torch.optim.Optimizer, named_parameters: Iterable[tuple[str, Tensor]]) -> dict[Tensor, str]:
    pairs = list(named_parameters)
    if not all(isinstance(pair, tuple) for pair in pairs):
        raise ValueError("named_parameters must be pairs of a name and a parameter, as from model.named_parameters().")
    if repeated := [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]:
        raise ValueError(f"named_parameters has these names more than once: {', '.join(repeated)}.")
    names = {parameter: name for name, parameter in pairs}
    if any(parameter not in names for group in optimizer.param_groups for parameter in group["params"]):
        raise ValueError("named_parameters lacks some of the optimizer's parameters.")
    return names


def DistributedOptimizer(
    optimizer: torch.optim.Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None = None,
    compression: type[Compressor] = Compression.none,
    backward_passes_per_step: int = 1,
    op: ReduceOp = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: object = None,
    sparse_as_dense: bool = False,
) -> Any:
    """Makes `optimizer` average its gradients over the ranks before each step, and returns it.

    `num_groups` and `groups` have no effect, as no sum depends on which gradients travel together.
    """
    if isinstance(optimizer, _Distributed):
        raise ValueError("this optimizer is distributed already.")
    if gradient_predivide_factor != 1 and op != Average:
        raise ValueError("gradient_predivide_factor needs op=Average.")
    options = {
        "backward_passes_per_step": _checked_passes(backward_passes_per_step),
        "compression": compression,
        "sparse_as_dense": sparse_as_dense,
        "op": check_op(op),
        "prescale_factor": 1 / gradient_predivide_factor,
        "postscale_factor": gradient_predivide_factor,
    }
    gradients = _Gradients(optimizer, {} if named_parameters is None else _names(optimizer, named_parameters), options)
    weakref.finalize(optimizer, gradients.unhook)
    # The same object, and a hook in place of a new step(), so that a scheduler made earlier keeps working.
    distributed: Any = optimizer
    distributed.__class__ = type(type(optimizer).__name__, (_Distributed, type(optimizer)), {})
    distributed._gradients = gradients
    distributed.register_step_pre_hook(gradients.before_step)
    return distributed
