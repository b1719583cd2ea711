"""What a resume compares before it takes a step: the module's parts, the optimizers' options, and some of the data."""

import ctypes
import hashlib
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.data import TensorDataset

from lockstep import _objects
from lockstep._batches import Batches

_MOST_BYTES = 64 << 20
_FEWEST_SAMPLES = 16


def _option_text(value: object) -> str | None:
    if isinstance(value, torch.Tensor):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return ", ".join(str(_option_text(part)) for part in value)
    if isinstance(value, bool):
        return str(value).lower()
    # Anything else may print with its address.
    return str(value) if isinstance(value, str | int | float) else None


def _options(prefix: str, options: Mapping[str, object]) -> dict[str, str]:
    texts = {f"{prefix}.{key}": _option_text(value) for key, value in options.items()}
    return {key: text for key, text in texts.items() if text is not None}


def describe_optimizer(name: str, optimizer: torch.optim.Optimizer) -> dict[str, str]:
    facts = {name: type(optimizer).__name__}
    for index, group in enumerate(optimizer.param_groups):
        options = {key: value for key, value in group.items() if key not in ("params", "param_names")}
        facts |= _options(f"{name}.group{index}" if index else name, options)
    return facts


def describe_defaults(name: str, optimizer: torch.optim.Optimizer) -> dict[str, str]:
    """For an optimizer whose groups may have been restored already. Restoring adds the key that this leaves out."""
    defaults = {key: value for key, value in optimizer.defaults.items() if key != "differentiable"}
    return {name: type(optimizer).__name__} | _options(name, defaults)


def describe_schedule(name: str, scheduler: Any) -> dict[str, str]:
    """trainers/api/program_folder.h knows these keys by their start."""
    return _options(f"the schedule {name}", scheduler.state_dict())


def describe_parts(parts: Mapping[str, nn.Module]) -> dict[str, str]:
    return {
        f"the part {name}" if name else "the module": re.sub(
            r" at 0x\w+", "", f"{type(part).__name__}({part.extra_repr()})"
        )
        for name, part in parts.items()
    }


def bytes_in(batch: Any) -> Iterator[bytes]:
    """Of its numbers. Text is left out, as it may be a path, which is each host's own."""
    numpy = sys.modules.get("numpy")
    for _, part in _objects.reachable({"": batch}, _parts_of_batch):
        if type(part) is torch.Tensor and part.layout == torch.strided and not part.is_nested:
            values = part.detach().cpu().resolve_conj().contiguous()
            yield ctypes.string_at(values.data_ptr(), values.nbytes)
        elif numpy and isinstance(part, numpy.ndarray) and part.dtype.kind in "biufc":
            yield part.tobytes()


def _parts_of_batch(path: str, thing: Any) -> Iterator[_objects.Named]:
    return iter(()) if isinstance(thing, type) or callable(thing) else _objects.parts_of(path, thing)


def digest_of_data(batches: Batches, batch_size: int) -> str:
    """Of evenly spaced samples. Empty if they hold no tensor."""
    samples = batches.samples
    if isinstance(samples, int) or batches.count < 1 or batch_size < 1:
        return ""
    tensors = samples.tensors if type(samples) is TensorDataset else [samples] if type(samples) is torch.Tensor else []
    if tensors and all(tensor.layout == torch.strided and not tensor.is_nested for tensor in tensors):
        read: list[Any] = [tensor[:: tensor.nbytes // _MOST_BYTES + 1] for tensor in tensors]
    else:
        count = min(batches.count, -(-_FEWEST_SAMPLES // batch_size) * batch_size)
        rows = [index * batches.count // count for index in range(count)]
        read = [batches[first, rows[first : first + batch_size]] for first in range(0, count, batch_size)]
    digest, found = hashlib.sha256(), False
    for piece in bytes_in(read):
        digest.update(piece)
        found = True
    return digest.hexdigest()[:32] if found else ""
