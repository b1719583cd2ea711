"""A state_dict as JSON and tensors, so that a checkpoint holds no pickle."""

import io
import json
import sys
from collections import Counter, OrderedDict
from collections.abc import Container
from typing import Any

import torch

from lockstep._native import Error

Tensors = dict[str, torch.Tensor]

_MAPPINGS = {kind.__name__: kind for kind in (Counter, OrderedDict, dict)}
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set)}


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """safetensors has no complex numbers."""
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def encode(name: str, state: object) -> tuple[str, Tensors]:
    tensors: Tensors = {}
    numpy = sys.modules.get("numpy")

    def visit(value: Any, path: str) -> object:
        if numpy and isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "biufc":
            return ["numpy", value.dtype.str, value.shape, value.tobytes().hex(), isinstance(value, numpy.generic)]
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            tensors[str(len(tensors))] = as_real(value)
            return ["tensor", str(len(tensors) - 1), visit(value.dtype, path), value.shape, value.device.type]
        if isinstance(value, torch.dtype):
            return ["dtype", str(value).removeprefix("torch.")]
        if isinstance(value, bytes):
            return ["bytes", value.hex()]
        for tag, mapping in _MAPPINGS.items():
            if isinstance(value, mapping):
                return [tag, *([visit(key, path), visit(item, f"{path}[{key!r}]")] for key, item in value.items())]
        for tag, collection in _COLLECTIONS.items():
            if isinstance(value, collection):
                return [tag, *(visit(item, f"{path}[{index}]") for index, item in enumerate(value))]
        raise Error(
            f"can't keep {path}, of type {type(value).__name__}, as checkpoints hold no pickle.\n"
            "A state_dict may hold numbers, text, bytes, dense tensors, arrays, lists, tuples, sets and dicts."
        )

    return json.dumps(visit(state, name)), tensors


def can_encode(state: object) -> bool:
    try:
        encode("", state)
    except Error:
        return False
    return True


def to_bytes(name: str, state: object) -> bytes:
    text, tensors = encode(name, state)
    archive = io.BytesIO()
    if tensors:
        torch.save({key: tensor.detach().to("cpu", copy=True) for key, tensor in tensors.items()}, archive)
    return f"{text}\n".encode() + archive.getbuffer()


def from_bytes(packed: bytes) -> Any:
    """With its tensors on the CPU."""
    text, _, archive = packed.partition(b"\n")
    state, tensors = decode(text.decode(), torch.device("cpu"))
    for key, stored in torch.load(io.BytesIO(archive), weights_only=True).items() if archive else ():
        tensors[key].copy_(stored)
    return state


def decode(text: str, gpu: torch.device, left_out: Container[int] = ()) -> tuple[Any, Tensors]:
    """The state, and its tensors, which are yet to be filled. `left_out` numbers an optimizer's parameters."""
    tensors: Tensors = {}
    outline = json.loads(text)
    match outline:
        case [_, ["state", [tag, *by_parameter]], *_] if left_out:
            outline[1][1] = [tag, *(pair for pair in by_parameter if pair[0] not in left_out)]

    def visit(node: Any) -> Any:
        match node:
            case ["tensor", key, dtype, shape, device]:
                tensor = torch.empty(shape, dtype=visit(dtype), device="cpu" if device == "cpu" else gpu)
                tensors[key] = as_real(tensor)
                return tensor
            case ["numpy", dtype, shape, data, is_scalar]:
                import numpy

                array = numpy.frombuffer(bytearray.fromhex(data), dtype).reshape(shape)
                return array[()] if is_scalar else array
            case ["dtype", name] if isinstance(getattr(torch, name, None), torch.dtype):
                return getattr(torch, name)
            case ["bytes", data]:
                return bytes.fromhex(data)
            case [tag, *items] if tag in _MAPPINGS:
                return _MAPPINGS[tag]({visit(key): visit(item) for key, item in items})
            case [tag, *items] if tag in _COLLECTIONS:
                return _COLLECTIONS[tag](map(visit, items))
            case [tag, *_]:
                raise Error(f"it holds a '{tag}', which this Lockstep does not know.")
        return node

    return visit(outline), tensors
