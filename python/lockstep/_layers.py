"""lockstep.optimize: torch's layers on Lockstep's CPU kernels."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from lockstep import _native  # noqa: F401  It defines torch.ops.lockstep.

Module = TypeVar("Module", bound=nn.Module)


def _are_covered(*tensors: torch.Tensor | None) -> bool:
    """Compilers, tracers and torch.func know only torch's own operations."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    return not torch.is_autocast_enabled("cpu") and all(
        type(tensor) in (torch.Tensor, nn.Parameter) and tensor.is_cpu and tensor.dtype == torch.float32
        for tensor in tensors
        if tensor is not None
    )


def _one_number(sizes: Any) -> int | None:
    """What both axes have."""
    numbers = set(sizes) if isinstance(sizes, tuple | list) else {sizes}
    return numbers.pop() if len(numbers) == 1 and not isinstance(sizes, str) else None


class Linear(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not _are_covered(input, self.weight, self.bias) or input.is_sparse or input.is_nested or input.dim() < 2:
            return super().forward(input)
        rows = torch.ops.lockstep.linear(input.flatten(0, -2), self.weight, self.bias)
        return rows if input.dim() == 2 else rows.unflatten(0, input.shape[:-1])


class Conv2d(nn.Conv2d):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        stride, padding = _one_number(self.stride), _one_number(self.padding)
        is_plain = self.groups == 1 and _one_number(self.dilation) == 1 and self.padding_mode == "zeros"
        if not is_plain or None in (stride, padding) or not _are_covered(input, self.weight) or input.dim() != 4:
            return super().forward(input)
        output = torch.ops.lockstep.convolve(input, self.weight, stride, padding)
        return output if self.bias is None else output.add_(self.bias[:, None, None])


class BatchNorm2d(nn.BatchNorm2d):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        tensors = input, self.weight, self.bias, self.running_mean, self.running_var
        is_plain = self.track_running_stats and self.momentum is not None and all(one is not None for one in tensors)
        if not is_plain or not _are_covered(*tensors) or input.dim() != 4 or input.numel() <= self.num_features:
            return super().forward(input)
        if self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
        return torch.ops.lockstep.batch_norm(*tensors, self.training, self.momentum, self.eps)


class MaxPool2d(nn.MaxPool2d):
    def forward(self, input: torch.Tensor) -> Any:
        numbers = [_one_number(sizes) for sizes in (self.kernel_size, self.stride, self.padding)]
        is_plain = _one_number(self.dilation) == 1 and not self.return_indices and not self.ceil_mode
        if not is_plain or None in numbers or not _are_covered(input):
            return super().forward(input)
        return torch.ops.lockstep.max_pool(input, *numbers)


class AdaptiveAvgPool2d(nn.AdaptiveAvgPool2d):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if _one_number(self.output_size) != 1 or not _are_covered(input) or input.dim() != 4:
            return super().forward(input)
        means = torch.ops.lockstep.average_over_pixels(input)[:, :, None, None]
        return means.clone() if input.shape[2:] == (1, 1) else means  # It would be a view of the input.


_LAYERS = {kind.__base__: kind for kind in (Linear, Conv2d, BatchNorm2d, MaxPool2d, AdaptiveAvgPool2d)}


class _ViewsOfImages(TorchFunctionMode):
    """Our convolutions give channels-last images, on which a module's `x.view(len(x), -1)` would fail."""

    def __torch_function__(self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.view and not args[0].is_contiguous() and not kwargs:
            function = function if isinstance(args[1], torch.dtype) else torch.Tensor.reshape
        return function(*args, **kwargs or {})


def _is_eager_on_cpu(module: nn.Module) -> bool:
    return not torch.compiler.is_compiling() and next(module.parameters()).is_cpu


def _begin_forward(module: nn.Module, _inputs: object) -> None:
    if _is_eager_on_cpu(module):
        _ViewsOfImages().__enter__()


def _end_forward(module: nn.Module, _inputs: object, _output: object) -> None:
    if _is_eager_on_cpu(module):
        _ViewsOfImages().__exit__(None, None, None)


def optimize(model: Module) -> Module:
    """Puts the linear layers, convolutions, BatchNorm and pooling of `model` on Lockstep's CPU kernels, and returns it.

    Its parameters and its state_dict stay as they are. What the kernels don't cover runs as before, as does everything
    on a GPU, under autocast or under torch.compile. The kernels can't be differentiated twice.
    """
    if any(type(layer) is nn.Conv2d for layer in model.modules()):
        model.register_forward_pre_hook(_begin_forward, prepend=True)
        model.register_forward_hook(_end_forward, always_call=True)
    for layer in model.modules():
        layer.__class__ = _LAYERS.get(type(layer), type(layer))
    return model
