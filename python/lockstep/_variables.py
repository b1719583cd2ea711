"""Keeps the numbers that a program's loop carries from step to step and trains by, such as an annealed weight."""

import contextlib
import ctypes
import inspect
import numbers
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from lockstep import _objects, _steering
from lockstep._objects import attributes, is_a

_MISSING = object()


def _is_number(value: Any) -> bool:
    if type(value) is torch.Tensor:
        return value.dim() == 0 and not value.requires_grad
    return is_a(value, numbers.Real) and type(value).__module__ in ("builtins", "numpy")


def _is_data(value: Any) -> bool:
    return is_a(value, list | dict) or (hasattr(type(value), "__array__") and not _is_number(value))


class _Scope:
    """The variables of a running function or script."""

    def __init__(self, frame: FrameType) -> None:
        self._frame, self._locals = frame, frame.f_locals
        self._is_copy = sys.version_info < (3, 13) and bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)

    def close(self) -> None:
        if self._is_copy:
            self._locals.clear()  # It would keep a step's tensors alive.

    def __getitem__(self, variable: str) -> Any:
        owner, _, name = variable.rpartition(".")
        if not owner:
            return self._locals.get(name, self._frame.f_globals.get(name, _MISSING))
        thing = self[owner]
        parts = _objects.children_of(thing) if is_a(thing, nn.Module) else {}
        return parts[name] if name in parts else inspect.getattr_static(thing, name, _MISSING)

    def __setitem__(self, variable: str, value: object) -> None:
        owner, _, name = variable.rpartition(".")
        if owner:
            setattr(self[owner], name, value)
        else:
            (self._locals if name in self._locals else self._frame.f_globals)[name] = value
            if self._is_copy:
                ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(self._frame), 0)

    def used_by(self, variable: str) -> Iterator[str]:
        """The globals and attributes that a call of it may use, if the program has written it."""
        called, owner = self[variable], variable.rpartition(".")[0]
        if attributes(called) and not is_a(called, FunctionType | nn.Module | type):
            called, owner = inspect.getattr_static(called, "__call__", None), variable
        if is_a(called, FunctionType) and _objects.is_programs(called) and variable.count(".") < 3:
            for name in _objects.names_in(called.__code__):
                if self[name] is called.__globals__.get(name, _MISSING):
                    yield name
                if owner:
                    yield f"{owner}.{name}"


class Variables:
    """Those of the caller of Run.steps. A reference to its frame would keep the Run alive, so this holds none."""

    def __init__(self, caller: FrameType, dataset: object, doubt: Callable[[str], None]) -> None:
        self._code = caller.f_code
        self._first: dict[str, str] = {}
        if (loop := _steering.loop_over(self._code.co_filename, caller.f_lineno)) is None:
            return
        if index := loop.steering_index():
            doubt(f"The training depends on `{index}`, which enumerate starts over after a resume. Use step.index.")
        with contextlib.closing(_Scope(caller)) as scope:
            found = loop.steering(lambda variable: is_a(scope[variable], nn.Module | Optimizer))
            for method in sorted(one for one in loop.at_epoch_ends() if scope[one.rpartition(".")[0]] is dataset):
                found.add(method)
                if any(_is_data(scope[variable]) for variable in scope.used_by(method) if "." in variable):
                    doubt(
                        f"`{method}` may change the data set's samples, which no checkpoint holds. Draw them in "
                        "__getitem__, where Lockstep seeds the generators."
                    )
            while more := {used for variable in found for used in scope.used_by(variable)} - found:
                found |= more
            for variable in sorted(found):
                value = scope[variable]
                # A flag starts over, so that the program repeats the set-up behind it. Checkpoints hold added groups.
                is_flag = is_a(value, bool) or (is_a(value, int) and loop.is_latch(variable))
                if (value is None or _is_number(value)) and (not is_flag or variable in loop.guards_of_new_groups()):
                    self._first[variable] = repr(value)

    def _scope(self) -> Iterator[_Scope]:
        """Yields once, unless the caller has returned."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code is self._code:
                with contextlib.closing(_Scope(frame)) as scope:
                    yield scope
                return

    def state_dict(self) -> dict[str, Any]:
        now = {variable: scope[variable] for scope in self._scope() for variable in self._first}
        changed = (name for name, value in now.items() if _is_number(value) and repr(value) != self._first[name])
        return {name: (self._first[name], now[name]) for name in changed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """One that starts from another value is a clock's, or has been edited, which the resume's proof must see."""
        for scope in self._scope():
            for variable, (first, value) in state.items():
                if self._first.get(variable) == first:
                    scope[variable] = value
