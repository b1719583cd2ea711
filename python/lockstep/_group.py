"""A job whose collectives the program calls itself, for torch.distributed and Horovod."""

import atexit
import enum
import os
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import byref, c_bool, c_char_p, c_int64, c_void_p
from pathlib import Path
from typing import Any

import torch

from lockstep import _native, _seed
from lockstep._native import Error
from lockstep._shards import Shards

Variables = Mapping[str, object]

# As in trainers/backend/request.h.
Kind = enum.IntEnum("Kind", "ALL_REDUCE BROADCAST EXCHANGE BARRIER LEAVE", start=0)
Op = enum.IntEnum("Op", "SUM PRODUCT MIN MAX BAND BOR BXOR", start=0)


class ArgumentError(Error, ValueError):
    """A call is wrong whatever the other ranks do. The job goes on."""


def _free_with(owner: object, destroy: Callable[..., None], handle: c_void_p) -> None:
    finalizer: Any = weakref.finalize(owner, destroy, handle)
    finalizer.atexit = False  # Leaving the job at exit still needs the handle.


class Work:
    """A collective that runs in the background."""

    def __init__(self, group: "Group", handle: c_void_p, output: torch.Tensor | None) -> None:
        self._group, self._handle = group, handle
        self.received = (c_int64 * group.size)()  # Once an exchange is done, its rows from each rank.
        self._value: Any = output
        self._steps: list[Callable[[Any], Any]] = []
        self._lock = threading.Lock()
        _free_with(self, _native.work_destroy, handle)

    def then(self, step: Callable[[Any], Any]) -> "Work":
        """Has the first call of `result` pass the value through `step`."""
        self._steps.append(step)
        return self

    def done(self, seconds: float = 0) -> bool:
        done = c_bool()
        _native.group_wait(self._group._handle, self._handle, seconds, byref(done), self.received)
        return done.value

    def result(self) -> Any:
        while not self.done(0.1):  # Python handles Ctrl-C in between.
            pass
        with self._lock, torch.no_grad():
            while self._steps:
                self._value = self._steps[0](self._value)
                del self._steps[0]
        return self._value


class Group:
    _of_all_ranks: "Group | None" = None

    @classmethod
    def of_all_ranks(cls, face: str, timeout: float | None = None, variables: Variables | None = None) -> "Group":
        """torch.distributed and Horovod's interface share it, and it lasts until both have left."""
        if cls._of_all_ranks is not None and cls._of_all_ranks.open:
            cls._of_all_ranks._users += 1
        else:
            _seed.unseed()
            cls._of_all_ranks = Group(face, timeout, variables)
        return cls._of_all_ranks

    def __init__(self, face: str, timeout: float | None, variables: Variables | None, is_part: bool = False) -> None:
        """Blocks until all ranks have come. `variables` stand for those of a launcher."""
        options: dict[str, object] = {"timeout": timeout} if timeout else {}
        if is_part and "mpi" in Path(os.environ.get("LOCKSTEP_COMM", "")).name:
            options["comm"] = "gloo"  # The MPI plugin spans all of a launcher's processes. The bits are the same.
        self._users = 1
        handle, listed, address = c_void_p(), _native.Entries(), c_char_p()
        lists = [_native.texts(values) for values in (options, variables or {})]
        _native.interruptibly(lambda: _native.group_join(face.encode(), *lists, is_part, byref(handle)))
        self._handle, self._owner, self.open = handle, os.getpid(), True
        _free_with(self, _native.group_destroy, handle)
        atexit.register(self._at_exit)
        try:
            _native.group_start(handle, byref(listed), byref(address))
        except BaseException as error:
            self.close(error)
            raise
        self.facts = _native.integers(listed)
        self.rank, self.size = self.facts["rank"], self.facts["size"]
        self.address = (address.value or b"").decode()

    def all_reduce(self, call: str, tensor: torch.Tensor, op: Op = Op.SUM, name: str = "") -> Work:
        """In place."""
        return self._submit(Kind.ALL_REDUCE, call, name, tensor, op=op)

    def broadcast(self, call: str, tensor: torch.Tensor, root: int, name: str = "") -> Work:
        """In place."""
        return self._submit(Kind.BROADCAST, call, name, tensor, root=root)

    def exchange(self, call: str, tensor: torch.Tensor, splits: Sequence[int] = (), name: str = "") -> Work:
        """Sends splits[r] rows to rank r, or without splits all rows to all. Its result is the rows that came."""
        return self._submit(Kind.EXCHANGE, call, name, tensor, splits=splits, output=tensor.new_empty(0))

    def barrier(self, call: str) -> Work:
        return self._submit(Kind.BARRIER, call)

    def even_splits(self, call: str, tensor: torch.Tensor) -> list[int]:
        if len(tensor) % self.size:
            raise ArgumentError(f"{call} can't share {len(tensor)} rows evenly among {self.size} ranks.")
        return [len(tensor) // self.size] * self.size

    def leave(self) -> None:
        """Waits until all ranks leave."""
        self._users -= 1
        if not self.open or self._users > 0:
            return
        try:
            self._submit(Kind.LEAVE, "the end of the program's collectives").result()
        except BaseException as error:
            self.close(error)
            raise
        self.close(None)

    def close(self, error: BaseException | None) -> None:
        if self.open:
            self.open = False
            atexit.unregister(self._at_exit)
            _native.group_close(self._handle, _native.describe(error) if error else None)

    def _submit(
        self,
        kind: Kind,
        call: str,
        name: str = "",
        tensor: torch.Tensor | None = None,
        op: Op = Op.SUM,
        root: int = 0,
        splits: Sequence[int] = (),
        output: torch.Tensor | None = None,
    ) -> Work:
        if tensor is not None and not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{call} takes a tensor, not a {type(tensor).__name__}.")
        if os.getpid() != self._owner:
            raise Error(f"{call} was called in a fork of the process that joined the job.")
        if self is Group._of_all_ranks and kind != Kind.LEAVE:
            Shards.serve()
        handle, counts = c_void_p(), (c_int64 * len(splits))(*splits)
        source, target = (None if one is None else one._cdata for one in (tensor, output))
        described = (kind, call.encode(), os.fsencode(name), source, op, root, counts, len(counts), target)
        refused = c_bool()
        try:
            _native.group_submit(self._handle, *described, byref(handle), byref(refused))
        except Error as error:
            raise (ArgumentError(*error.args) if refused else error) from None
        return Work(self, handle, tensor if output is None else output)

    def _at_exit(self) -> None:
        if os.getpid() != self._owner:
            return
        if error := _native.fatal_exception():
            return self.close(error)
        _native.flush_output()
        self._users = 1
        try:
            self.leave()
        except (Error, KeyboardInterrupt) as failure:
            print(f"error: {failure or 'interrupted.'}", file=sys.stderr, flush=True)
            os._exit(1)  # An exception here would leave the exit status 0.
