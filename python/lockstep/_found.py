"""Finds what changes along with a module, so that checkpoints hold it though the program has not named it."""

import gc
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from lockstep import _kept, _objects, _state
from lockstep._module import ModuleTensors
from lockstep._native import Error
from lockstep._objects import attributes, is_a
from lockstep._shards import parameters_of
from lockstep._watch import is_stream


class _Storable:
    """A scheduler or scaler, without the functions and other set-up that its state_dict may have."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def state_dict(self) -> dict[str, Any]:
        return {key: value for key, value in self.owner.state_dict().items() if _state.can_encode(value)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.owner.load_state_dict(self.owner.state_dict() | state)


class _Counters:
    """The numbers that have changed in a hand-written scheduler, which has no state_dict."""

    def __init__(self, owner: Any) -> None:
        self.owner, self.first = owner, dict(attributes(owner))

    def state_dict(self) -> dict[str, Any]:
        numbers = ((key, value) for key, value in attributes(self.owner).items() if is_a(value, int | float))
        return {key: value for key, value in numbers if value is not self.first.get(key)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        attributes(self.owner).update(state)


class _ChangedTensors:
    """Those of another module, such as a moving average. A frozen teacher's take no room."""

    def __init__(self, owner: nn.Module, known: set[int]) -> None:
        self.owner, self._known = owner, known
        self._first = {name: self._sums(tensor) for name, tensor in self.tensors().items()}

    def tensors(self) -> dict[str, torch.Tensor]:
        return {
            name: tensor
            for name, tensor in itertools.chain(self.owner.named_parameters(), self.owner.named_buffers())
            if id(tensor) not in self._known and type(tensor) in (torch.Tensor, nn.Parameter)
            if tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_quantized)
        }

    @staticmethod
    def _sums(tensor: torch.Tensor) -> int:
        """Of its bits, since a write through `data` leaves no other trace."""
        bits = tensor.detach().reshape(-1).contiguous().view(torch.uint8)
        return int(bits.view(torch.int16 if len(bits) % 2 == bits.storage_offset() % 2 == 0 else torch.uint8).sum())

    def state_dict(self) -> dict[str, Any]:
        tensors = self.tensors()
        unchanged = all(self._sums(tensor) == self._first.get(name) for name, tensor in tensors.items())
        return {} if unchanged else tensors

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensor in self.tensors().items():
            if name in state:
                tensor.detach().copy_(state[name])


def _held_by(owners: Iterable[Any]) -> set[int]:
    """The schedulers that one such as SequentialLR has, or the parts of a module."""
    held: set[int] = set()
    for owner in owners:
        for value in attributes(owner).values():
            several = is_a(value, list | tuple | dict) and len(value) <= 10_000
            held.update(map(id, (value.values() if is_a(value, dict) else value) if several else ()))
    return held


class Found:
    """Other optimizers, schedulers, gradient scalers and modules, with added parameter groups and the parts' modes."""

    def __init__(
        self, tensors: ModuleTensors, kept: Mapping[str, Any], variables: object, doubt: Callable[[str], None]
    ) -> None:
        self._tensors, self._doubt = tensors, doubt
        self._names = {id(parameter): name for name, parameter in tensors.parameters.items()}
        self.optimizers = {name: one for name, one in kept.items() if isinstance(one, Optimizer)}
        self.foreign_optimizers: list[Optimizer] = []  # Those that have none of the module's parameters.
        self.modules = {"the module": tensors.module}
        self._things: dict[str, Any] = {}
        self._twins: list[tuple[Any, str]] = []  # With their first state.

        gc.collect()  # A notebook's earlier objects may linger.
        by_kind: dict[type, list[Any]] = {}
        for thing in gc.get_objects():
            by_kind.setdefault(type(thing), []).append(thing)
        named = set(map(id, kept.values()))

        def living(wanted: Callable[[type], bool]) -> list[Any]:
            return [one for kind, all_of in by_kind.items() if wanted(kind) for one in all_of if id(one) not in named]

        self._add(self._other_optimizers(living(lambda kind: issubclass(kind, Optimizer))))
        self.optimizers |= self._things
        self._add(self._schedulers(living(_may_schedule), kept.values()))
        scalers = living(lambda kind: issubclass(kind, torch.amp.GradScaler))
        self._add((("GradScaler", _Storable(one)) for one in scalers if one.is_enabled()), may_be_idle=True)
        self._add(self._other_modules(living(lambda kind: issubclass(kind, nn.Module)), kept), may_be_idle=True)
        self._things["variables"] = variables
        self._streams = living(is_stream)
        by_kind.clear()  # It holds itself, and would keep all the program's objects until the next collection.

    def _other_optimizers(self, optimizers: list[Any]) -> Iterator[tuple[str, Any]]:
        for optimizer in optimizers:
            groups = attributes(optimizer).get("param_groups")
            ours = (
                [self._names[id(one)] for one in parameters_of(optimizer) if id(one) in self._names] if groups else []
            )
            if ours:
                yield f"{type(optimizer).__name__} of {ours[0]}", optimizer
            elif groups:
                self.foreign_optimizers.append(optimizer)

    def _schedulers(self, candidates: list[Any], kept: Iterable[Any]) -> Iterator[tuple[str, Any]]:
        optimizers = {id(optimizer): name for name, optimizer in self.optimizers.items()}
        found = [
            (one, optimizers[id(value)])
            for one in candidates
            for key, value in attributes(one).items()
            if id(value) in optimizers and (key == "optimizer" or _objects.is_programs(type(one)))
        ]
        nested = _held_by(one for one in (*kept, *(one for one, _ in found)) if hasattr(one, "load_state_dict"))
        for one, optimizer in {id(one): (one, optimizer) for one, optimizer in found}.values():
            if id(one) not in nested:
                has_state = hasattr(type(one), "state_dict") and hasattr(type(one), "load_state_dict")
                yield f"{type(one).__name__} of {optimizer}", (_Storable if has_state else _Counters)(one)

    def _other_modules(self, modules: list[Any], kept: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        modules = [module for module in modules if is_a(attributes(module).get("_modules"), dict)]
        owners = [self._tensors.module, *(one for one in kept.values() if isinstance(one, nn.Module))]
        known = {id(tensor) for owner in owners for tensor in itertools.chain(owner.parameters(), owner.buffers())}
        parts = {id(child) for module in (*modules, *owners) for child in _objects.children_of(module).values()}
        for module in modules:
            if id(module) not in parts and module is not owners[0]:
                self.modules[type(module).__name__] = module
                changed = _ChangedTensors(module, known)
                if size := sum(tensor.numel() for tensor in changed.tensors().values()):
                    yield f"{type(module).__name__} of {size} values", changed

    def _add(self, found: Iterable[tuple[str, Any]], may_be_idle: bool = False) -> None:
        """Each needs the same name at every start. Variables or first states tell several of a kind apart."""
        variables = {id(value): name for name, value in _objects.global_variables().items() if name[:1] != "_"}
        kinds: dict[str, list[Any]] = {}
        for name, thing in found:
            kinds.setdefault(name, []).append(thing)
        for name, things in kinds.items():
            keys = [variables.get(id(getattr(one, "owner", one))) or _first_state(one) for one in things]
            for key, thing in zip(keys, things, strict=True):
                if keys.count(key) == 1:
                    self._things[name if len(things) == 1 else f"{name} ({sorted(keys).index(key) + 1})"] = thing
                elif may_be_idle:
                    self._twins.append((thing, _first_state(thing)))
                else:
                    raise Error(
                        f"the program has {keys.count(key)} of a kind, {name}, which a resume could not tell apart.\n"
                        "Name them in the option `state`."
                    )

    def take_streams(self) -> list[Any]:
        """The iterators that were alive at the start. It keeps none of them."""
        streams, self._streams = self._streams, []
        return streams

    def check_twins(self) -> None:
        for twin, first_state in self._twins:
            if _first_state(twin) != first_state:
                kind = type(twin.owner).__name__
                self._doubt(f"A {kind} changes, and a resume could not tell it from another. Name it in `state`.")

    def schedules(self) -> dict[str, Any]:
        return {name: one.owner for name, one in self._things.items() if isinstance(one, _Storable)}

    def state_dict(self) -> dict[str, Any]:
        self.check_twins()
        return {
            "eval_mode": [name for name, part in self._tensors.parts.items() if not part.training],
            "groups": {
                name: [[self._names.get(id(one)) for one in group["params"]] for group in optimizer.param_groups]
                for name, optimizer in self.optimizers.items()
            },
            "things": {name: thing.state_dict() for name, thing in self._things.items()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        in_eval_mode = set(state["eval_mode"])
        for name, part in self._tensors.parts.items():
            part.training = name not in in_eval_mode
        for name, optimizer in self.optimizers.items():
            for names in state["groups"].get(name, [])[len(optimizer.param_groups) :]:
                optimizer.add_param_group({"params": [self._tensors.parameters[one] for one in names]})
        for name, thing in self._things.items():
            if name in state["things"]:
                _kept.restore(thing, state["things"][name])


def _may_schedule(kind: type) -> bool:
    if issubclass(kind, Optimizer | nn.Module | type):
        return False
    members = [name for base in type.mro(kind) for name in vars(base)]
    steps = any(is_a(name, str) and name.startswith("step") for name in members)
    return steps and ("load_state_dict" in members or _objects.is_programs(kind))


def _first_state(thing: Any) -> str:
    return _state.encode("", thing.state_dict() if not isinstance(thing, Optimizer) else None)[0]
