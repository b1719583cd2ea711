"""Watches the steps of all optimizers during a Run."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from lockstep._module import ModuleTensors
from lockstep._native import Error
from lockstep._shards import parameters_of


def check_parameters_are_of(tensors: ModuleTensors, name: str, optimizer: Optimizer) -> None:
    """Nothing averages the gradient of a parameter outside the module."""
    known = set(map(id, tensors.parameters.values()))
    for parameter in parameters_of(optimizer):
        if id(parameter) not in known:
            raise Error(
                f"'{name}' updates a tensor of shape {list(parameter.shape)} that is no parameter of the "
                "module.\nRegister it there before you make the Run."
            )


class Updates:
    """Holds from its making until `close`. `fail` gets a mistake, and `doubt` what ends the promise of the bits."""

    def __init__(
        self,
        tensors: ModuleTensors,
        optimizers: Mapping[str, Optimizer],
        foreign_optimizers: Iterable[Optimizer],
        in_turn: Callable[[], bool],
        fail: Callable[[Error], None],
        doubt: Callable[[str], None],
    ) -> None:
        self._tensors, self._in_turn, self._fail, self._doubt = tensors, in_turn, fail, doubt
        self._names = {id(optimizer): name for name, optimizer in optimizers.items()}
        self._checked_groups: dict[int, int] = {}
        self._passes: int | None = None  # Inside an optimizer's step, how many its closure has begun.
        self._reached: set[int] = set()  # Parameters outside the module that a replica's loss has given a gradient.
        self._hooks = contextlib.ExitStack()
        self._hooks.enter_context(register_optimizer_step_pre_hook(self._before))
        self._hooks.enter_context(register_optimizer_step_post_hook(self._after))
        for parameter in (one for optimizer in foreign_optimizers for one in parameters_of(optimizer)):
            if parameter.requires_grad:
                self._hooks.enter_context(parameter.register_hook(functools.partial(self._reach, id(parameter))))

    def close(self) -> None:
        self._hooks.close()

    def begin_pass(self) -> bool:
        """Whether it repeats the one before, as a line search does."""
        if self._passes is not None:
            self._passes += 1
        return self._passes is not None and self._passes > 1

    def _reach(self, key: int, _gradient: torch.Tensor) -> None:
        if self._in_turn():
            self._reached.add(key)

    def _before(self, optimizer: Optimizer, *_arguments: Any) -> None:
        self._passes = 0
        try:
            self._check(optimizer)
        except Error as error:
            self._fail(error)
        if isinstance(optimizer, torch.optim.SparseAdam) and id(optimizer) in self._names:  # The mean is dense.
            for parameter in parameters_of(optimizer):
                if parameter.grad is not None:
                    parameter.grad = parameter.grad.to_sparse(1)

    def _after(self, *_arguments: Any) -> None:
        self._passes = None

    def _check(self, optimizer: Optimizer) -> None:
        name = self._names.get(id(optimizer))
        if name is None:
            return self._check_unknown(optimizer)
        if self._in_turn():
            raise Error(
                "optimizer.step() was called inside the loop over a step's replicas, which have no mean yet.\n"
                "Call it after that loop."
            )
        if self._checked_groups.get(id(optimizer)) != len(optimizer.param_groups):
            self._checked_groups[id(optimizer)] = len(optimizer.param_groups)
            check_parameters_are_of(self._tensors, name, optimizer)

    def _check_unknown(self, optimizer: Optimizer) -> None:
        kind, own = type(optimizer).__name__, set(map(id, parameters_of(optimizer)))
        if own & self._reached:
            raise Error(
                f"{kind} updates parameters outside the Run's module, whose gradients are not averaged over the "
                "replicas.\nGive Run one module that holds all models, such as nn.ModuleList([generator, critic])."
            )
        if not own.isdisjoint(map(id, self._tensors.parameters.values())):
            self._doubt(
                f"The optimizer {kind} was made after run.steps(), so no checkpoint holds its state. Make it before."
            )
