"""Answers what the engine asks of a Python program: its tensors, its state, and its tests of batches."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from lockstep import _blanks, _description, _evaluation, _kept, _native, _state
from lockstep._found import Found
from lockstep._module import ExtraState, ModuleTensors
from lockstep._native import Error, Values
from lockstep._shards import Piece, Shards, parameters_of
from lockstep._updates import check_parameters_are_of

FOUND = ".found"


class Program:
    """The engine calls the methods that start with `on_`. Each gets a name and a text, and gives Values."""

    tensors: ModuleTensors

    def __init__(self, model: nn.Module, optimizers: list[torch.optim.Optimizer], shard: str) -> None:
        self.model, self.optimizers, self.shard = model, optimizers, shard
        self.shards: Shards | None = None
        self.blanks: _state.Tensors = {}  # What was made on the meta device.
        self.device = torch.device("cpu")
        self.kept: dict[str, Any] = {}
        self.suspects: list[str] = []  # What has changed during a replica's turn.
        # During an evaluation or a prediction:
        self.work: Callable[[list[int]], Any] | None = None
        self.needs_all_batches: Callable[[], bool] = bool
        self.before_saving: Callable[[], None] = lambda: None  # On all ranks.
        self.raised: BaseException | None = None
        self.callbacks = (
            _native.Callback(self._answer_by_name),
            _native.RateCallback(functools.partial(self.answer, self._learning_rate)),
        )
        self._answer_in_use: object = None
        self._in_transit: Any = None

    def _answer_by_name(self, request: bytes, name: bytes, text: bytes, answer: Any) -> None:
        self.answer(lambda: getattr(self, f"on_{request.decode()}")(os.fsdecode(name), text.decode()), answer)

    def answer(self, method: Callable[[], Values | None], answer: Any) -> None:
        try:
            values = method() or {}
        except BaseException as error:
            self.raised = error
            values = {"": str(error) if isinstance(error, Error) else _native.describe(error).decode()}
        listed = _native.entries(values)
        self._answer_in_use = values, listed
        answer[0] = listed

    def built_in_state(self) -> dict[str, Any]:
        extra = ExtraState(self.model)
        optimizers = {f"optimizer{index or ''}": one for index, one in enumerate(self.optimizers)}
        return optimizers | ({"extra_state": extra} if extra.parts else {})

    def on_place(self, device: str, _text: str) -> None:
        self.device = torch.device(device)
        self.blanks = _blanks.give_memory(self.model, self.device, self.shard == "parameters")
        if self.device.type == "cuda":
            self.model.to(self.device)
        self.tensors = ModuleTensors(self.model)

    def on_parameters(self, _name: str, _text: str) -> Values:
        return self.tensors.parameters

    def on_buffers(self, _name: str, _text: str) -> Values:
        return self.tensors.buffers

    def on_weights(self, _name: str, _text: str) -> Values:
        with self.shards.without_copies() if self.shards else contextlib.nullcontext():
            return self.tensors.weights()

    def _learning_rate(self) -> Values:
        rate = self.optimizers[0].param_groups[0].get("lr")
        return {"lr": 0 if rate is None else _native.lazy_number(rate)}

    def on_describe(self, name: str, _text: str) -> Values:
        optimizer = self.kept[name]
        if not isinstance(optimizer, torch.optim.Optimizer):
            return {}
        check_parameters_are_of(self.tensors, name, optimizer)
        return _description.describe_optimizer(name, optimizer)

    def on_description(self, _name: str, _text: str) -> Values:
        facts = _description.describe_parts(self.tensors.parts)
        found: Found | None = self.kept.get(FOUND)
        if found is None:
            return facts
        for name, optimizer in found.optimizers.items():
            if name not in self.kept:
                facts |= _description.describe_optimizer(f"the optimizer {name}", optimizer)
        for name, one in (self.kept | found.schedules()).items():
            if isinstance(one, torch.optim.lr_scheduler.LRScheduler):
                facts |= _description.describe_schedule(name, one)
        return facts

    def on_suspects(self, _name: str, _text: str) -> Values:
        names = ", ".join(f"`{name}`" for name in self.suspects[:4])
        advice = "If the loss depends on one, make it a buffer of the module, or work it out from step.index."
        return {
            "text": f"A replica's turn changes {names}, which the replicas of a process share. {advice}" * bool(names)
        }

    def on_before_saving(self, _name: str, _text: str) -> None:
        self.before_saving()

    def on_save(self, name: str, _text: str) -> Values:
        piece = Piece.of(self.kept[name])
        with piece.readable() if piece and piece.engine else contextlib.nullcontext():
            text, self._in_transit = _state.encode(name, _kept.state_of(name, self.kept[name]))
        return {"text": text}

    def on_tensors_to_save(self, _name: str, _text: str) -> Values:
        tensors, self._in_transit = self._in_transit, None
        return tensors

    def on_clear(self, name: str, _text: str) -> None:
        if isinstance(optimizer := self.kept[name], torch.optim.Optimizer):
            optimizer.state.clear()

    def on_tensors_to_load(self, name: str, text: str) -> Values:
        others = set()
        if (piece := Piece.of(self.kept[name])) and piece.engine:
            piece.awaits_start = False
            others = {index for index, one in enumerate(parameters_of(self.kept[name])) if not piece.engine.owns(one)}
        self._in_transit, tensors = _state.decode(text, self.device, others)
        return tensors

    def on_load(self, name: str, _text: str) -> None:
        kept, state, self._in_transit = self.kept[name], self._in_transit, None
        earlier_pieces = dict(kept.state) if isinstance(kept, torch.optim.Optimizer) else {}
        _kept.restore(kept, state)
        if earlier_pieces:
            kept.state.update(earlier_pieces)

    def on_needs_all_batches(self, _name: str, _text: str) -> Values:
        return {"answer": self.needs_all_batches()}

    def _work_on(self, first: str, count: str) -> Any:
        assert self.work is not None
        return self.work(list(range(int(first), int(first) + int(count))))

    def on_predict(self, first: str, count: str) -> Values:
        return {"outputs": _evaluation.pack_outputs(self._work_on(first, count), int(count))}

    def on_test(self, first: str, count: str) -> Values:
        figures = self._work_on(first, count)
        if not isinstance(figures, Mapping) or "" in figures:
            raise TypeError("the test of a batch must return named figures, such as {'test_loss': loss}.")
        for name, value in figures.items():
            if getattr(value, "ndim", 0) > 0 and len(value) > 1:
                raise TypeError(f"the figure {name} is not one number.\nFor each sample's outputs, use run.predict.")
        return {name: float(value) for name, value in figures.items()}
