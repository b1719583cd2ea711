"""The process group of a framework, for its barriers and for sharing an evaluation. Gradients don't go through it."""

import os
import socket
from typing import Any

import torch
import torch.distributed as dist

from lockstep import _rendezvous
from lockstep._group import Group


def join(**arguments: Any) -> None:
    """Unless the program has a group already. `arguments` are those of init_process_group."""
    if dist.is_initialized():
        return
    # MPI and NCCL are left to the run. The group must not undo the seed of the first weights.
    named, os.environ["LOCKSTEP_COMM"] = os.environ.get("LOCKSTEP_COMM", ""), "gloo"
    try:
        with torch.random.fork_rng(devices=[]):
            dist.init_process_group(_rendezvous.BACKEND, **arguments)
    finally:
        os.environ["LOCKSTEP_COMM"] = named


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def address() -> str:
    """On rank 0, where the others reach it."""
    group = Group._of_all_ranks
    return (group.address if group and group.open else os.environ.get("MASTER_ADDR")) or socket.gethostname()


def all_gather(own: Any) -> list[Any]:
    """Tensors arrive on the CPU."""
    if size() == 1:
        return [own]
    gathered = [None] * size()
    dist.all_gather_object(gathered, torch.utils._pytree.tree_map_only(torch.Tensor, _to_send, own))
    return gathered


def _to_send(tensor: torch.Tensor) -> torch.Tensor:
    """A pickle would hold all that a view is part of."""
    return tensor.detach().to("cpu", copy=True)
