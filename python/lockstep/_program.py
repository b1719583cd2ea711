"""Answers what the engine asks of a Python program: its tensors, its state, and its tests of batches."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import nn

from lockstep import _native, _state
from lockstep._module import ExtraState, ModuleTensors
from lockstep._native import Error, Values


def name_each(state: object) -> dict[str, Any]:
    """The option `state`, as names and what to keep under them."""
    if isinstance(state, Mapping):
        return dict(state)
    several = isinstance(state, Iterable) and not hasattr(state, "state_dict") and not isinstance(state, torch.Tensor)
    listed: Any = state if several else [] if state is None else [state]
    return {f"state{index}": kept for index, kept in enumerate(listed)}


def _state_of(name: str, kept: Any) -> object:
    if hasattr(kept, "state_dict") and hasattr(kept, "load_state_dict"):
        return kept.state_dict()
    if isinstance(kept, torch.Generator):
        return kept.get_state()
    if isinstance(kept, torch.Tensor | dict | list):
        return kept
    raise TypeError(
        f"can't keep '{name}', of type {type(kept).__name__}, as it can't be restored in place.\n"
        "Give it state_dict and load_state_dict, or put it in a dict: state={'best': {'loss': ...}}."
    )


def _restore_optimizer(optimizer: torch.optim.Optimizer, state: Any) -> None:
    """load_state_dict gives all state its parameter's type, which would round the float32 of bfloat16 weights."""
    optimizer.load_state_dict(state)
    for group, saved_group in zip(optimizer.param_groups, state.get("param_groups", ()), strict=False):
        for parameter, number in zip(group["params"], saved_group["params"], strict=True):
            for key, saved in state["state"].get(number, {}).items():
                loaded = optimizer.state[parameter].get(key)
                if isinstance(saved, torch.Tensor) and isinstance(loaded, torch.Tensor) and loaded.dtype != saved.dtype:
                    optimizer.state[parameter][key] = saved.to(loaded.device)


def _restore(kept: Any, state: Any) -> None:
    if isinstance(kept, torch.optim.Optimizer):
        _restore_optimizer(kept, state)
    elif hasattr(kept, "load_state_dict"):
        kept.load_state_dict(state)
    elif isinstance(kept, torch.Generator):
        kept.set_state(state)
    elif isinstance(kept, torch.Tensor):
        kept.detach().copy_(state)
    elif isinstance(kept, list):
        kept[:] = state
    else:
        kept.clear()
        kept.update(state)


def _option_text(value: object) -> str | None:
    if isinstance(value, torch.Tensor):
        value = value.tolist()
    if isinstance(value, tuple | list):
        return ", ".join(str(_option_text(part)) for part in value)
    if isinstance(value, bool):
        return str(value).lower()
    # Anything else may print with its address.
    return str(value) if isinstance(value, str | int | float) else None


class Program:
    """The engine calls the methods that start with `on_`. Each gets a name and a text, and gives Values."""

    tensors: ModuleTensors

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.model, self.optimizer = model, optimizer
        self.device = torch.device("cpu")
        self.kept: dict[str, Any] = {}
        self.test: Callable[[list[int]], Mapping[str, Any]] | None = None
        self.raised: BaseException | None = None
        self.callback = _native.Callback(self._answer)
        self._answer_in_use: object = None
        self._in_transit: Any = None

    def _answer(self, request: bytes, name: bytes, text: bytes, answer: Any) -> None:
        try:
            values = getattr(self, f"on_{request.decode()}")(os.fsdecode(name), text.decode()) or {}
        except BaseException as error:
            self.raised = error
            values = {"": str(error) if isinstance(error, Error) else _native.describe(error).decode()}
        listed = _native.entries(values)
        self._answer_in_use = values, listed
        answer[0] = listed

    def built_in_state(self) -> dict[str, Any]:
        extra = ExtraState(self.model)
        return {"optimizer": self.optimizer} | ({"extra_state": extra} if extra.parts else {})

    def on_place(self, device: str, _text: str) -> None:
        self.device = torch.device(device)
        if self.device.type == "cuda":
            self.model.to(self.device)
        self.tensors = ModuleTensors(self.model)

    def on_parameters(self, _name: str, _text: str) -> Values:
        return self.tensors.parameters

    def on_buffers(self, _name: str, _text: str) -> Values:
        return self.tensors.buffers

    def on_weights(self, _name: str, _text: str) -> Values:
        return self.tensors.weights()

    def on_learning_rate(self, _name: str, _text: str) -> Values:
        rate = self.optimizer.param_groups[0].get("lr")
        return {"lr": 0 if rate is None else _native.lazy_number(rate)}

    def on_describe(self, name: str, _text: str) -> Values:
        optimizer = self.kept[name]
        if not isinstance(optimizer, torch.optim.Optimizer):
            return {}
        known = set(map(id, self.tensors.parameters.values()))
        facts = {name: type(optimizer).__name__}
        for index, group in enumerate(optimizer.param_groups):
            for parameter in group["params"]:
                if id(parameter) not in known:
                    raise Error(
                        f"'{name}' updates a tensor of shape {list(parameter.shape)} that is no parameter of the "
                        "module.\nRegister it there before you make the Run."
                    )
            prefix = f"{name}.group{index}" if index else name
            options = {key: _option_text(value) for key, value in group.items() if key not in ("params", "param_names")}
            facts |= {f"{prefix}.{key}": text for key, text in options.items() if text is not None}
        return facts

    def on_save(self, name: str, _text: str) -> Values:
        text, self._in_transit = _state.encode(name, _state_of(name, self.kept[name]))
        return {"text": text}

    def on_tensors_to_save(self, _name: str, _text: str) -> Values:
        tensors, self._in_transit = self._in_transit, None
        return tensors

    def on_tensors_to_load(self, _name: str, text: str) -> Values:
        self._in_transit, tensors = _state.decode(text, self.device)
        return tensors

    def on_load(self, name: str, _text: str) -> None:
        state, self._in_transit = self._in_transit, None
        _restore(self.kept[name], state)

    def on_test(self, first: str, count: str) -> Values:
        assert self.test is not None
        figures = self.test(list(range(int(first), int(first) + int(count))))
        if not isinstance(figures, Mapping) or "" in figures:
            raise TypeError("the test of a batch must return named figures, such as {'test_loss': loss}.")
        return {name: float(value) for name, value in figures.items()}
