"""What Python adds to the engine's sharding: optimizers that update only a rank's own parameters, and state_dicts."""

import contextlib
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from lockstep._native import Error

_SPREAD = "the optimizer's state is spread over the processes of a sharded run"


def parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _updates_each_parameter_alone(optimizer: Optimizer) -> bool:
    author = inspect.unwrap(type(optimizer).step).__module__
    is_known = author.startswith(("torch.optim.", "transformers.optimization")) and author != "torch.optim.lbfgs"
    return getattr(optimizer, "updates_each_parameter_alone", is_known)


class Engine(NamedTuple):
    owns: Callable[[torch.Tensor], bool]
    begin_update: Callable[[list[torch.Tensor]], None]
    end_update: Callable[[], None]
    serve: Callable[[], None]
    meet: Callable[[str], None]  # Fails the run unless all ranks are about to make that call.


class Piece:
    """Makes an optimizer keep only this rank's piece of its state. It stays after the run, to say what is missing."""

    _of: "weakref.WeakKeyDictionary[Optimizer, Piece]" = weakref.WeakKeyDictionary()

    def __init__(self, optimizer: Optimizer) -> None:
        self.engine: Engine | None = None  # During a run.
        self.is_whole = True
        self.awaits_start = False  # Until then it keeps all, as Run takes the ranks' pieces from rank 0's state.
        self._may_read = self._is_updating = False
        optimizer.register_step_pre_hook(self._before_step)
        optimizer.register_step_post_hook(self._after_step)
        optimizer.register_state_dict_pre_hook(self._before_reading)
        optimizer.register_load_state_dict_post_hook(self._after_loading)
        self._of[optimizer] = self

    @classmethod
    def of(cls, optimizer: object) -> "Piece | None":
        return cls._of.get(optimizer) if isinstance(optimizer, Optimizer) else None

    @contextlib.contextmanager
    def readable(self) -> Iterator[None]:
        self._may_read = True
        try:
            yield
        finally:
            self._may_read = False

    def drop_others(self, optimizer: Optimizer) -> bool:
        """Returns whether there was state of other ranks' parameters."""
        others = [one for one in optimizer.state if self.engine and torch.is_tensor(one) and not self.engine.owns(one)]
        for parameter in others:
            del optimizer.state[parameter]
        return bool(others)

    def _before_step(self, optimizer: Optimizer, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if self.engine is None and not self.is_whole:
            raise Error(f"{_SPREAD} that has ended.\nMake a new optimizer, or resume the run.")
        if (closure := options.get("closure", arguments[1] if len(arguments) > 1 else None)) is None:
            return self._begin_update(optimizer)

        def closure_then_update() -> Any:
            loss = closure()
            self._begin_update(optimizer)
            return loss

        return (optimizer, *arguments[2:]), options | {"closure": closure_then_update}

    def _begin_update(self, optimizer: Optimizer) -> None:
        if self.engine is not None and not self._is_updating:
            self._is_updating = True
            self.engine.begin_update(parameters_of(optimizer))

    def _after_step(self, *_arguments: object) -> None:
        if self.engine is not None and self._is_updating:
            self._is_updating = False
            self.engine.end_update()

    def _before_reading(self, _optimizer: Optimizer) -> None:
        if not self._may_read and (self.engine is not None or not self.is_whole):
            raise Error(f"{_SPREAD}, so it has no state_dict.\nThe checkpoints hold it.")

    def _after_loading(self, optimizer: Optimizer) -> None:
        self.is_whole |= self.engine is None
        if not self.awaits_start:
            self.drop_others(optimizer)


class Shards:
    """Holds from its making until `close`."""

    _current: "Shards | None" = None

    def __init__(self, engine: Engine, module: nn.Module | None, processes: int) -> None:
        """`module` is given if its parameters are sharded."""
        self._engine, self._processes = engine, processes
        self._pieces: list[Piece] = []
        self._copies: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()
        self._copies_weights = True
        self._hooks = contextlib.ExitStack()
        for part in module.modules() if module else ():
            if part._parameters:
                self._hooks.enter_context(part.register_state_dict_post_hook(functools.partial(self._copy_weights)))
        Shards._current = self if module else None

    @classmethod
    def serve(cls) -> None:
        """Before all ranks wait for each other outside the run, as some may first need this one's weights."""
        if cls._current is not None and threading.current_thread() is threading.main_thread():
            cls._current._engine.serve()

    def take(self, optimizer: Optimizer, is_frameworks: bool) -> bool:
        """Shards its state, if that can be."""
        if not _updates_each_parameter_alone(optimizer):
            return False
        piece = Piece.of(optimizer) or Piece(optimizer)
        if piece.engine is not None:
            raise Error("the run keeps this sharded optimizer already.\nLeave it out of `state`.")
        piece.engine, piece.awaits_start = self._engine, not is_frameworks
        self._pieces.append(piece)
        # A framework may go on with those that its last run has left.
        if (not is_frameworks or piece.drop_others(optimizer)) and not piece.is_whole:
            raise Error(f"{_SPREAD} that has ended.\nMake a new optimizer.")
        piece.is_whole = self._processes == 1
        return True

    @contextlib.contextmanager
    def without_copies(self) -> Iterator[None]:
        """A state_dict then has the sharded tensors themselves."""
        self._copies_weights = False
        try:
            yield
        finally:
            self._copies_weights = True

    def close(self) -> None:
        Shards._current = None
        self._hooks.close()
        for piece in self._pieces:
            piece.engine = None

    def _copy_weights(self, part: nn.Module, state: dict[str, Any], prefix: str, _metadata: object) -> None:
        """Gives a state_dict copies to save. As inference tensors they refuse a write, which would be lost."""
        if not self._copies_weights or torch.is_inference_mode_enabled():
            return
        for name, parameter in part._parameters.items():
            if (shown := state.get(prefix + name)) is None or shown is parameter:
                continue
            copy = self._copies.get(id(parameter))
            if copy is None or not any(one is copy for one in state.values()):  # Tied weights stay one tensor.
                with torch.inference_mode():
                    copy = self._copies[id(parameter)] = shown.to("cpu", copy=True)
            state[prefix + name] = copy
