"""The C functions of python/native. They run without the GIL, and raise Error."""

import ctypes
import io
import os
import sys
import threading
from collections.abc import Callable, Mapping
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_uint64, c_void_p
from typing import Any

import torch

import _lockstep_build


class Error(RuntimeError):
    """A failure of this rank or another. Its text names the cause."""

    __module__ = "lockstep"


class Entry(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("text", c_char_p), ("number", c_double), ("tensor", c_void_p)]


Entries = POINTER(Entry)
Callback = ctypes.CFUNCTYPE(None, c_char_p, c_char_p, c_char_p, POINTER(Entries))
RateCallback = ctypes.CFUNCTYPE(None, POINTER(Entries))
GatherCallback = ctypes.CFUNCTYPE(None, c_int64, c_uint64, POINTER(Entries))
Values = Mapping[str, str | float | torch.Tensor]


def entries(values: Values) -> "ctypes.Array[Entry]":
    """The caller keeps the tensors alive."""
    listed = (Entry * (len(values) + 1))()
    for entry, (name, value) in zip(listed, values.items(), strict=False):
        entry.name, entry.text = os.fsencode(name), os.fsencode(value if isinstance(value, str) else "")
        if isinstance(value, torch.Tensor):
            entry.tensor = value._cdata
        elif not isinstance(value, str):
            entry.number = value
    return listed


def lazy_number(value: float | torch.Tensor) -> float | torch.Tensor:
    """A number on a GPU stays there, as reading it would make the host wait."""
    if not isinstance(value, torch.Tensor):
        return float(value)
    return value if value.is_cuda and value.numel() == 1 else float(value.detach())


def texts(values: Mapping[str, object]) -> "ctypes.Array[Entry]":
    """Values as a config file spells them."""
    return entries({name: str(one).lower() if isinstance(one, bool) else str(one) for name, one in values.items()})


def numbers(listed: Any) -> dict[str, float]:
    values: dict[str, float] = {}
    while (entry := listed[len(values)]).name is not None:
        values[os.fsdecode(entry.name)] = entry.number
    return values


def integers(listed: Any) -> dict[str, int]:
    return {name: int(value) for name, value in numbers(listed).items()}


def unpack(start: c_void_p, size: c_int64) -> list[bytes]:
    """The fields of base/packing.h."""
    stream, fields = io.BytesIO((ctypes.c_char * size.value).from_address(start.value or 0)), []
    while length := stream.read(8):
        fields.append(stream.read(int.from_bytes(length, "little")))
    return fields


def _raise_if_failed(message: Any, _function: Any, _arguments: Any) -> Any:
    if message is not None:
        raise Error(message.decode(errors="replace"))


_library = ctypes.CDLL(str(_lockstep_build.find_build() / "lib/libbinding.so"))


def _declare(name: str, *arguments: Any) -> Callable[..., None]:
    function = getattr(_library, f"lockstep_{name}")
    function.argtypes, function.restype, function.errcheck = arguments, c_char_p, _raise_if_failed
    return function


_Handle = _Tensor = c_void_p
launcher = _declare("launcher", POINTER(Entries))
replicas_of_rank = _declare("replicas_of_rank", c_int, c_int, c_int, c_bool, POINTER(c_int64))
default_batch_size: Callable[[], int] = _library.lockstep_default_batch_size
run_join = _declare("run_join", Entries, Entries, Entries, Entries, Callback, RateCallback, POINTER(_Handle))
run_start = _declare("run_start", _Handle)
run_placement = _declare("run_placement", _Handle, POINTER(c_int64))
run_keep = _declare("run_keep", _Handle, c_char_p, c_bool)
run_owns = _declare("run_owns", _Handle, _Tensor, POINTER(c_bool))
run_serve_shards = _declare("run_serve_shards", _Handle)
run_begin_update = _declare("run_begin_update", _Handle, POINTER(_Tensor), c_int64)
run_end_update = _declare("run_end_update", _Handle)
run_meet = _declare("run_meet", _Handle, c_char_p)
run_interrupt = _declare("run_interrupt", _Handle, c_char_p)
run_begin = _declare("run_begin", _Handle, Entries, c_char_p, Entries, POINTER(c_int64))
run_next_step = _declare("run_next_step", _Handle, POINTER(c_int64))
run_describe_step = _declare("run_describe_step", _Handle, c_int64, c_bool)
run_exclude = _declare("run_exclude", _Handle, c_double)
run_settle = _declare("run_settle", _Handle, POINTER(Entries))
run_all_gather = _declare("run_all_gather", _Handle, c_char_p, c_int64, POINTER(c_void_p), POINTER(c_int64))
run_gather = _declare("run_gather", _Handle, GatherCallback, _Tensor, POINTER(c_int64))
run_release_signals = _declare("run_release_signals", _Handle)
run_batch = _declare(
    "run_batch", _Handle, c_int64, c_int64, POINTER(POINTER(c_int64)), POINTER(c_int64), POINTER(c_uint64)
)
run_begin_pass = _declare("run_begin_pass", _Handle, c_bool)
run_stack = _declare("run_stack", _Handle, _Tensor, _Tensor)
run_next_replica = _declare("run_next_replica", _Handle, POINTER(c_int64), POINTER(c_bool))
run_reseed_replica = _declare("run_reseed_replica", _Handle)
run_backward = _declare("run_backward", _Handle, _Tensor, Entries, c_bool)
run_step_loss = _declare("run_step_loss", _Handle, POINTER(c_double))
run_log = _declare("run_log", _Handle, Entries)
run_disclaim = _declare("run_disclaim", _Handle, c_char_p)
run_evaluate = _declare("run_evaluate", _Handle, c_int64, c_int64, POINTER(Entries))
run_predict = _declare("run_predict", _Handle, c_int64, c_int64, POINTER(c_void_p), POINTER(c_int64))
run_finish = _declare("run_finish", _Handle)
run_destroy = _declare("run_destroy", _Handle, c_char_p)
group_join = _declare("group_join", c_char_p, Entries, Entries, c_bool, POINTER(_Handle))
group_start = _declare("group_start", _Handle, POINTER(Entries), POINTER(c_char_p))
group_submit = _declare(
    "group_submit",
    *(_Handle, c_int, c_char_p, c_char_p, _Tensor, c_int, c_int, POINTER(c_int64), c_int64, _Tensor),
    *(POINTER(_Handle), POINTER(c_bool)),
)
group_wait = _declare("group_wait", _Handle, _Handle, c_double, POINTER(c_bool), POINTER(c_int64))
group_close = _declare("group_close", _Handle, c_char_p)
group_destroy = _declare("group_destroy", _Handle)
work_destroy = _declare("work_destroy", _Handle)


def interruptibly(wait: Callable[[], None], interrupt: Callable[[bytes], None] | None = None) -> None:
    """Runs `wait` on another thread, so that Ctrl-C reaches this one. `interrupt`, given the reason, ends the wait."""
    errors: list[Exception] = []
    ended = threading.Event()

    def attempt() -> None:
        try:
            wait()
        except Exception as error:
            errors.append(error)
        ended.set()

    threading.Thread(target=attempt, daemon=True).start()
    try:
        while not ended.wait(0.1):  # The signal may go to any thread, and then ends no wait of this one.
            pass
    except BaseException as error:
        if interrupt is not None:
            interrupt(describe(error))
            ended.wait()
        raise
    if errors:
        raise errors[0]


def describe(error: BaseException) -> bytes:
    """What the other ranks are told."""
    text = f"the program raised {type(error).__name__}" + (f": {error}" if str(error) else ".")
    return text.encode(errors="replace")


def fatal_exception() -> BaseException | None:
    """The one that is ending the program, if it is."""
    return None if threading.main_thread().is_alive() else getattr(sys, "last_value", None)


def flush_output() -> None:
    """Before a call that may end the process."""
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not stream.closed:
            stream.flush()
