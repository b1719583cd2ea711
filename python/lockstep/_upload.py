"""Brings batches to the GPU without making the host wait for it."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_map


def start_copy(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """On the current stream. It goes through pinned memory of its own, so `tensor` may change at once."""
    if device.type == "cpu":
        return tensor
    return torch.empty_like(tensor, pin_memory=True).copy_(tensor).to(device, non_blocking=True)


class Uploader:
    """Copies on a stream of its own. The host runs ahead of the GPU, so a batch travels while the last is computed."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, batch: Any) -> Any:
        if self._stream is None:
            return batch
        consumer = torch.cuda.current_stream(self._device)

        def upload(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested or tensor.requires_grad:
                return tensor.to(self._device)
            with torch.cuda.stream(self._stream):
                uploaded = start_copy(tensor, self._device)
            uploaded.record_stream(consumer)
            return uploaded

        moved = self._move(batch, upload)
        consumer.wait_stream(self._stream)
        return moved

    def _move(self, batch: Any, upload: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        def move(part: Any) -> Any:
            if isinstance(part, torch.Tensor):
                return upload(part)
            if isinstance(part, PackedSequence):  # Its batch_sizes belong on the CPU.
                data, order, inverse = self._move((part.data, part.sorted_indices, part.unsorted_indices), upload)
                return type(part)(data, part.batch_sizes, order, inverse)
            if isinstance(part, UserDict):  # Such as a tokenizer's output, whose own `to` would wait.
                moved = copy.copy(part)
                moved.data = self._move(part.data, upload)
                return moved
            if hasattr(part, "to"):
                return part.to(self._device)
            if dataclasses.is_dataclass(part) and not isinstance(part, type):
                record = copy.copy(part)
                for field in dataclasses.fields(part):
                    object.__setattr__(record, field.name, self._move(getattr(part, field.name), upload))
                return record
            return part

        return tree_map(move, batch, is_leaf=lambda part: isinstance(part, PackedSequence))
