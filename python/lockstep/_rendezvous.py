"""How the ranks of torch.distributed's default group meet in a Lockstep job."""

import importlib
import itertools
import os
import socket
import sys
import traceback
import uuid
from collections.abc import Callable, Iterator
from ctypes import byref
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch
import torch.distributed as dist

from lockstep import _native
from lockstep._group import Group

BACKEND = "lockstep"
_FACE = "process group"

# Joined during torch's rendezvous, for the back end that torch makes next.
_joined: list[Group] = []


def launcher_place() -> dict[str, int]:
    """Empty if no launcher started this process."""
    facts = _native.Entries()
    _native.launcher(byref(facts))
    return _native.integers(facts)


def export_launcher_variables() -> None:
    """Scripts read torchrun's variables, so other launchers' get those names too."""
    if "RANK" in os.environ or "WORLD_SIZE" in os.environ:
        return
    try:
        place = launcher_place()
    except _native.Error:
        return  # Joining a job reports it, where an import should not.
    for key, variable in (("rank", "RANK"), ("size", "WORLD_SIZE"), ("local_rank", "LOCAL_RANK")):
        if key in place:
            os.environ.setdefault(variable, str(place[key]))


def _seconds(timeout: timedelta) -> float | None:
    """torch's default is for slow ranks, which Lockstep tells from frozen ones."""
    return None if timeout == dist.default_pg_timeout else timeout.total_seconds()


def _backend_being_made() -> str | None:
    """torch tells its rendezvous handlers nothing of that."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "init_process_group" and frame.f_globals["__name__"].startswith("torch."):
            return str(frame.f_locals["backend"])
    return None


def _start_store(group: Group, timeout: timedelta) -> Any:
    """The back end needs none, but other groups that the script makes do."""
    if group.rank == 0:
        family = socket.AF_INET6 if ":" in group.address else socket.AF_INET
        listener = socket.create_server((group.address, 0), family=family)
        port = listener.getsockname()[1]
        server: dict[str, Any] = {"wait_for_workers": False, "master_listen_fd": listener.detach()}
        store = dist.TCPStore(group.address, port, is_master=True, timeout=timeout, **server)
    text = f"{group.address} {port}" if group.rank == 0 else ""
    told = group.exchange("init_process_group", torch.tensor(list(text.encode()), dtype=torch.uint8, device="cpu"))
    host, number = bytes(told.result().tolist()).decode().split()
    return store if group.rank == 0 else dist.TCPStore(host, int(number), timeout=timeout)


def take_over_env_rendezvous() -> None:
    """torch's own needs torchrun's variables and port. Lockstep's works under any launcher, and under none."""
    handlers = importlib.import_module("torch.distributed.rendezvous")._rendezvous_handlers
    stock: Callable[..., Iterator[Any]] = handlers["env"]

    def handle(url: str, timeout: timedelta = dist.default_pg_timeout, **options: Any) -> Iterator[Any]:
        if _backend_being_made() == BACKEND:
            place, asked = launcher_place() or {"rank": 0, "size": 1}, dict(parse_qsl(urlparse(url).query))
            rank = int(asked.get("rank", os.environ.get("RANK", place["rank"])))
            size = int(asked.get("world_size", os.environ.get("WORLD_SIZE", place["size"])))
            if (rank, size) == (place["rank"], place["size"]):
                _joined[:] = [Group.of_all_ranks(_FACE, _seconds(timeout))]
                return iter([(_start_store(_joined[0], timeout), rank, size)])
        return stock(url, timeout=timeout, **options)

    handlers["env"] = handle


def _free_port() -> int:
    with socket.create_server(("", 0)) as probe:
        return probe.getsockname()[1]


def variables_of_new_job(rank: int, all_gather: Callable[[str], list[str]], address: str) -> dict[str, object]:
    """Those by which some ranks find each other. `address` is where the others reach rank 0."""
    # Processes can share a Unix socket if they share a kernel and a network namespace.
    host = Path("/proc/sys/kernel/random/boot_id").read_text().strip() + os.readlink("/proc/self/ns/net")
    hosts = all_gather(host)
    one_host = len(set(hosts)) == 1
    meeting = f"{uuid.uuid4().hex} {0 if one_host else _free_port()} {address}" if rank == 0 else "none"
    job, port, address = all_gather(meeting)[0].split()
    variables = {"LOCKSTEP_RANK": rank, "LOCKSTEP_WORLD_SIZE": len(hosts), "LOCKSTEP_JOB_ID": job}
    return variables | ({} if one_host else {"LOCKSTEP_MASTER_ADDR": address, "LOCKSTEP_MASTER_PORT": port})


def join(store: Any, rank: int, size: int, timeout: timedelta, is_part: bool = False) -> Group:
    """Where no launcher numbered the ranks, as under mp.spawn or in a subgroup, they meet through torch's store."""
    if _joined:
        return _joined.pop()
    server, rounds = store, itertools.count()
    while isinstance(server, dist.PrefixStore):
        server = server.underlying_store

    def all_gather(text: str) -> list[str]:
        keys = dist.PrefixStore(f"{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}.{next(rounds)}", store)
        keys.set(str(rank), text)
        return [keys.get(str(other)).decode() for other in range(size)]

    variables = variables_of_new_job(rank, all_gather, socket.gethostname())
    if "LOCKSTEP_MASTER_ADDR" in variables and hasattr(server, "host"):
        variables["LOCKSTEP_MASTER_ADDR"] = server.host
    if is_part:
        return Group(_FACE, _seconds(timeout), variables, is_part=True)
    return Group.of_all_ranks(_FACE, _seconds(timeout), variables)
