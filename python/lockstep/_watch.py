"""Notices what a program's code changes on the side."""

import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils.data import Dataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from lockstep import _objects, _seed
from lockstep._objects import Named, is_a

_LARGEST_COMPARED_ARRAY = 1 << 20


def _mark(thing: Any) -> object:
    """Differs after `thing` has changed or been replaced, as long as the old one lives."""
    if is_a(thing, _objects.SCALARS):
        return thing if thing == thing else "NaN"
    if is_a(thing, torch.Tensor):
        return id(thing), thing.is_inference() or thing._version
    if is_a(thing, list | dict | set | deque):
        return len(thing)
    if (numpy := sys.modules.get("numpy")) and is_a(thing, numpy.ndarray | numpy.generic):
        return thing.tobytes() if thing.nbytes <= _LARGEST_COMPARED_ARRAY else id(thing)
    return None


class Snapshot:
    """Of all that some objects lead to."""

    def __init__(
        self,
        roots: Mapping[str, object],
        parts: Callable[[str, Any], Iterator[Named]] = _objects.parts_of,
        mark: Callable[[Any], object] = _mark,
    ) -> None:
        self._roots, self._parts, self._mark = roots, parts, mark
        self._before = self._take()

    def _take(self) -> list[tuple[str, object, object]]:
        return [(path, self._mark(thing), thing) for path, thing in _objects.reachable(self._roots, self._parts)]

    def changes(self) -> list[str]:
        before: dict[str, list[object]] = {}  # Two functions may each have a variable of one name.
        for path, mark, _ in self._before:
            before.setdefault(path, []).append(mark)
        return [path for path, mark, _ in self._take() if mark is not None and mark not in before.get(path, ())]


def _parts_that_may_count(path: str, thing: Any) -> Iterator[Named]:
    """Metrics have `update`. What else libraries, models and data sets change in themselves are caches."""
    kind = type(thing)
    if hasattr(kind, "update") or hasattr(kind, "add_batch"):
        return _objects.parts_of(path, thing)
    if is_a(thing, nn.Module):
        return ((f"{path}.{name}", child) for name, child in _objects.children_of(thing).items())
    is_plain = kind.__module__ in ("builtins", "collections", "functools", "types", "argparse")
    enters = (is_plain or _objects.is_programs(kind)) and not is_a(thing, Dataset)
    return _objects.parts_of(path, thing) if enters else iter(())


def watch_tallies(function: object, others: Mapping[str, object] | None = None) -> Snapshot:
    """Of the lists, sums and metrics that a function could add to."""
    return Snapshot({"the function": function, **(others or {})}, _parts_that_may_count)


def is_stream(kind: type) -> bool:
    """Whether TurnWatch can tell how far an iterator of this kind has been read."""
    return issubclass(kind, (type(iter([])), type(iter(())), _BaseDataLoaderIter))


class TurnWatch:
    """Compares the program's state before and after one replica's turn."""

    def __init__(self, modules: Mapping[str, nn.Module], streams: list[Any]) -> None:
        self._variables = variables = _objects.global_variables()
        self._names = {id(value): name for name, value in variables.items()}
        generators = {name: value for name, value in variables.items() if _seed.state_of(value) is not None}
        self._generators = Snapshot(generators, lambda *_: iter(()), _seed.state_of)
        self._attributes = Snapshot(modules)
        self._streams = [(stream, self._position(stream)) for stream in streams]

    @staticmethod
    def _position(stream: Any) -> int:
        return stream._num_yielded if is_a(stream, _BaseDataLoaderIter) else operator.length_hint(stream)

    def read_stream(self) -> str | None:
        """The name of an iterator that was read. The run's test of itself would use up its items."""
        moved = [stream for stream, position in self._streams if self._position(stream) != position]
        names = [f"`{self._names[id(stream)]}`" for stream in moved if id(stream) in self._names]
        return names[0] if names else "an iterator" if moved else None

    def changes(self) -> list[str]:
        now = _objects.global_variables()
        rebound = [name for name, value in self._variables.items() if now.get(name) is not value and name[:1] != "_"]
        return self._generators.changes() + self._attributes.changes() + rebound


class SettingsWatch:
    """Notices, cheaply enough for each step, when a program sets an attribute of some objects or their parts."""

    def __init__(self, roots: Mapping[str, object]) -> None:
        def parts(path: str, thing: Any) -> Iterator[Named]:
            is_data = is_a(thing, list | tuple | dict | deque) and len(thing) > _objects.MOST_ITEMS
            is_code = is_a(thing, type) or type(thing).__name__ == "function"
            return iter(()) if is_data or is_code else _objects.parts_of(path, thing)

        things = [thing for _, thing in _objects.reachable(roots, parts)]
        holders = [thing if is_a(thing, list | dict) else _objects.attributes(thing) for thing in things]
        self._holders = [holder for holder in holders if 0 < len(holder) <= _objects.MOST_ITEMS][: _objects.MOST_ITEMS]
        self._before = self._values()

    def _values(self) -> list[Any]:
        return [value for holder in self._holders for value in (holder.values() if is_a(holder, dict) else holder)]

    def changed(self) -> bool:
        now = self._values()
        return len(now) != len(self._before) or any(
            new is not old and not (is_a(new, _objects.SCALARS) and is_a(old, _objects.SCALARS) and new == old)
            for new, old in zip(now, self._before, strict=True)
        )
