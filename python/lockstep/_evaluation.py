"""A program's function over the batches of an evaluation or a prediction."""

import sys
from typing import Any

import torch
import torch.distributed as dist

from lockstep import _state, _watch
from lockstep._native import Error


class Tallies:
    """Sees to it that a list, sum or metric which a function adds to is not left with one rank's share."""

    def __init__(self, function: object) -> None:
        self._snapshot = _watch.watch_tallies(function)
        self.needed_by: str | None = None

    def need_all_batches(self) -> bool:
        """After the first batch."""
        self.needed_by = next(iter(self._snapshot.changes()), None)
        if self.needed_by and dist.is_initialized() and dist.get_world_size() > 1:
            # A metric may gather through that group, and would count each sample once for each rank.
            raise self._refusal(self.needed_by)
        return self.needed_by is not None

    def check_at_end(self) -> None:
        if not self.needed_by and (changes := self._snapshot.changes()):
            raise self._refusal(changes[0])

    @staticmethod
    def _refusal(name: str) -> Error:
        return Error(
            f"the function for each batch changes `{name}`, which would see only this rank's share of the batches.\n"
            "Return the outputs to run.predict, which gives every rank all of them."
        )


def _check_rows(outputs: Any, rows: int, path: str) -> None:
    if isinstance(outputs, tuple | dict):
        for key, part in outputs.items() if isinstance(outputs, dict) else enumerate(outputs):
            _check_rows(part, rows, f"{path}[{key!r}]")
    elif not (isinstance(outputs, list) or getattr(outputs, "ndim", 0) > 0) or len(outputs) != rows:
        raise Error(
            f"{path} does not have a row for each of its batch's {rows} samples.\n"
            "Return a tensor, an array or a list with one, or a tuple or dict of those."
        )


def pack_outputs(outputs: Any, rows: int) -> torch.Tensor:
    _check_rows(outputs, rows, "the prediction")
    return torch.frombuffer(bytearray(_state.to_bytes("the prediction", outputs)), dtype=torch.uint8)


def _join(batches: list[Any]) -> Any:
    first = batches[0]
    if isinstance(first, tuple):
        return tuple(_join(list(parts)) for parts in zip(*batches, strict=True))
    if isinstance(first, dict):
        return {key: _join([batch[key] for batch in batches]) for key in first}
    if isinstance(first, list):
        return [row for batch in batches for row in batch]
    if shapes := {tuple(batch.shape[1:]) for batch in batches} - {tuple(first.shape[1:])}:
        raise Error(
            f"the batches' predictions have rows of the shapes {list(first.shape[1:])} and {list(shapes.pop())}.\n"
            "Pad them to one, or return a list with an item for each sample."
        )
    return torch.cat(batches) if isinstance(first, torch.Tensor) else sys.modules["numpy"].concatenate(batches)


def join_outputs(batches: list[bytes]) -> Any:
    return _join([_state.from_bytes(batch) for batch in batches])
