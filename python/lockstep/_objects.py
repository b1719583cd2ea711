"""Finds what a program's objects and functions refer to."""

import functools
import itertools
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

Named = tuple[str, Any]

SCALARS = (type(None), bool, int, float, complex, str, bytes)
# A longer container holds data, and its first items stand for the rest.
MOST_ITEMS = 64
MOST_OBJECTS = 50_000

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib"))


def is_a(thing: object, kinds: Any) -> bool:
    """Unlike isinstance, it runs none of the object's code."""
    return issubclass(type(thing), kinds)


def attributes(thing: object) -> dict[str, Any]:
    try:
        found = object.__getattribute__(thing, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


@functools.cache
def is_programs_module(module_name: str) -> bool:
    file = attributes(sys.modules.get(module_name)).get("__file__")
    in_library = not file or file.startswith(_LIBRARY_FOLDERS) or "site-packages" in file
    return module_name == "__main__" or not (in_library or module_name.partition(".")[0] == "lockstep")


def is_programs(class_or_function: Any) -> bool:
    """Whether the user wrote it, and not a library."""
    return is_programs_module(str(class_or_function.__module__))


def global_variables() -> dict[str, Any]:
    return dict(attributes(sys.modules.get("__main__")))


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _variables_of(function: FunctionType) -> Iterator[Named]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # It has no value yet.
            continue
    if is_programs(function):
        known = function.__globals__
        yield from ((name, known[name]) for name in dict.fromkeys(names_in(function.__code__)) if name in known)
        yield f"{function.__name__}.__defaults__", function.__defaults__


def parts_of(path: str, thing: Any) -> Iterator[Named]:
    kind = type(thing)
    if kind is FunctionType:
        yield from _variables_of(thing)
    elif kind is MethodType:
        yield from (("self", thing.__self__), (path, thing.__func__))
    elif kind is functools.partial:
        yield from ((path, thing.func), (f"{path}.args", thing.args), *thing.keywords.items())
    elif issubclass(kind, dict):
        yield from ((f"{path}[{key!r}]", item) for key, item in itertools.islice(dict.items(thing), MOST_ITEMS))
    elif issubclass(kind, list | tuple | deque):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(itertools.islice(thing, MOST_ITEMS)))
    elif issubclass(kind, type):
        for base in filter(is_programs, thing.__mro__):
            members = vars(base).items()
            yield from ((f"{base.__name__}.{name}", member) for name, member in members if name != "__init__")
    elif not issubclass(kind, torch.Tensor | torch.optim.Optimizer | ModuleType) and kind.__module__ not in _SEALED:
        own = attributes(thing)
        if issubclass(kind, nn.Module):
            own = {name: value for name, value in own.items() if name not in _OF_EVERY_MODULE} | children_of(thing)
        yield from ((f"{path}.{name}", value) for name, value in list(own.items()))
        yield kind.__name__, kind


def children_of(module: nn.Module) -> dict[str, Any]:
    return dict(module._modules.items())


_SEALED = ("lockstep", "logging", "threading", "builtins")
_OF_EVERY_MODULE = frozenset(vars(nn.Module()))


def reachable(roots: Mapping[str, object], parts: Callable[[str, Any], Iterator[Named]] = parts_of) -> Iterator[Named]:
    """The roots and all that they lead to, nearest first, under the names that the program would write."""
    queue = deque(roots.items())
    seen: dict[int, object] = {}
    while queue and len(seen) < MOST_OBJECTS:
        path, thing = queue.popleft()
        if is_a(thing, SCALARS):
            yield path, thing
        elif id(thing) not in seen:
            seen[id(thing)] = thing
            yield path, thing
            queue.extend(parts(path, thing))
