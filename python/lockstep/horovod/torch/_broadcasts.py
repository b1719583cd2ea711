"""Sharing objects, parameters and optimizers."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from lockstep.horovod.torch._collectives import broadcast_async_
from lockstep.horovod.torch._job import group


def _gather_objects(call: str, own: list[object], name: str | None, map_location: str | None = None) -> list[Any]:
    """The objects of the ranks that give one."""
    file = io.BytesIO()
    for value in own:
        torch.save(value, file)
    sent = torch.frombuffer(file.getbuffer(), dtype=torch.uint8) if own else torch.ByteTensor()
    work = group().exchange(call, sent, name=name or "")
    objects = []
    for part in work.result().split(list(work.received)):
        if len(part) > 0:
            data = bytearray(len(part))
            torch.frombuffer(data, dtype=torch.uint8).copy_(part)
            objects.append(torch.load(io.BytesIO(data), map_location=map_location, weights_only=False))
    return objects


def _from_root(call: str, value: object, root: int, name: str | None, map_location: str | None = None) -> Any:
    if not 0 <= root < group().size:
        raise ValueError(f"{call}: there is no rank {root} among {group().size}.")
    return _gather_objects(f"{call} from rank {root}", [value] if group().rank == root else [], name, map_location)[0]


def broadcast_object(obj: Any, root_rank: int = 0, name: str | None = None) -> Any:
    """The root's object, which must be one that pickle takes."""
    theirs = _from_root("broadcast_object", obj, root_rank, name)
    return obj if group().rank == root_rank else theirs


def allgather_object(obj: Any, name: str | None = None) -> list[Any]:
    return _gather_objects("allgather_object", [obj], name)


def broadcast_parameters(params: Mapping[str, Any] | Iterable[Any], root_rank: int) -> None:
    """Takes a state_dict, named_parameters() or parameters()."""
    items = params.items() if isinstance(params, Mapping) else params
    named = [item if isinstance(item, tuple) else (None, item) for item in items]
    for work in [broadcast_async_(tensor, root_rank, name) for name, tensor in named]:
        work.result()


def broadcast_optimizer_state(optimizer: torch.optim.Optimizer, root_rank: int, model: object = None) -> None:
    """Its options too, such as the learning rate."""
    state = _from_root("broadcast_optimizer_state", optimizer.state_dict(), root_rank, None, map_location="cpu")
    optimizer.load_state_dict(state)
