"""An nn.Module as the engine needs it: fixed tensors, which change in place."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import nn

from lockstep._native import Error
from lockstep._state import Tensors, as_real


def _named(items: Iterable[tuple[str, Any]]) -> Tensors:
    """Under the names they would have without torch.compile."""
    return {name.replace("_orig_mod.", ""): as_real(one) for name, one in items if isinstance(one, torch.Tensor)}


class ModuleTensors:
    def __init__(self, module: nn.Module) -> None:
        for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
            if nn.parameter.is_lazy(tensor):
                raise Error(f"{name} has no values yet.\nInitialize the module before you make the Run.")
            if tensor.is_complex() and isinstance(tensor, nn.Parameter):
                raise Error(f"{name} is complex.\nStore it as real pairs, and use torch.view_as_complex on it.")
        self.module = module
        self.parameters, self.buffers = _named(module.named_parameters()), _named(module.named_buffers())
        parts = [(f"{prefix}." if prefix else "", part) for prefix, part in module.named_modules()]
        self._parameter_slots = [(prefix, part._parameters, dict(part._parameters.items())) for prefix, part in parts]
        self._child_slots = [(prefix, part._modules, dict(part._modules.items())) for prefix, part in parts]
        self._buffer_slots = [(prefix, part._buffers, dict(part._buffers.items())) for prefix, part in parts]
        # A compiled part takes the place of its wrapper.
        self.parts = {prefix.replace("_orig_mod.", "")[:-1]: part for prefix, part in parts}
        self._owners = dict(parts)
        self._caches: set[tuple[str, str]] = set()  # Buffers that have grown, and are left to their modules.
        self._beside_caches = {prefix: self._plain_attributes(part) for prefix, part in parts if self._unsaved(part)}

    @staticmethod
    def _unsaved(part: nn.Module) -> set[str]:
        return getattr(part, "_non_persistent_buffers_set", set())

    @staticmethod
    def _plain_attributes(part: nn.Module) -> dict[str, Any]:
        return {key: value for key, value in vars(part).items() if key[0] != "_" and key != "training"}

    def weights(self) -> Tensors:
        return _named(self.module.state_dict().items())

    def check_parameters(self) -> None:
        for prefix, slots, known in self._parameter_slots:
            for key, parameter in slots.items():
                if parameter is not known.get(key):
                    raise Error(
                        f"the parameter {prefix}{key} is not the one that Run was given.\n"
                        "Build the whole module before you make the Run, and change its parameters in place."
                    )
        for prefix, slots, known in self._child_slots:
            for key, child in slots.items():
                if child is not known.get(key) and child is not None and child.state_dict():
                    raise Error(
                        f"the part {prefix}{key} is not one that Run was given.\n"
                        "Build the whole module before you make the Run."
                    )

    def restore_buffers(self) -> str | None:
        """Turns `self.buffer = value` into a copy, which reaches the replica's own buffer.

        Returns the name of a plain attribute that has changed along with one, as dynamic RoPE's length does.
        """
        replaced, companion = [], None
        for prefix, slots, known in self._buffer_slots:
            for key, value in slots.items():
                buffer = known.get(key)
                if value is buffer or (prefix, key) in self._caches:
                    continue
                if buffer is None or value is None or (value.shape, value.dtype) != (buffer.shape, buffer.dtype):
                    if key in self._unsaved(self._owners[prefix]):
                        self._caches.add((prefix, key))
                        continue
                    raise Error(
                        f"the buffer {prefix}{key} has changed its shape or type since Run was given the module.\n"
                        "Give it its final ones before, or if it is a cache, register it with persistent=False."
                    )
                replaced.append((slots, key, buffer, value.detach().clone()))  # The value may be another buffer.
                if prefix in self._beside_caches:
                    before, now = self._beside_caches[prefix], self._plain_attributes(self._owners[prefix])
                    changed = [name for name in now if now[name] is not before.get(name)]
                    companion = prefix + changed[0] if changed and not value.equal(buffer) else companion
        for slots, key, buffer, value in replaced:
            slots[key] = buffer
            buffer.detach().copy_(value)
        for prefix in self._beside_caches:
            self._beside_caches[prefix] = self._plain_attributes(self._owners[prefix])
        return companion

    @contextlib.contextmanager
    def eval_mode(self) -> Iterator[None]:
        # Parents come first, as train() also sets their children.
        modes = [(part, part.training) for part in self.module.modules()]
        self.module.eval()
        try:
            yield
        finally:
            for part, training in modes:
                part.train(training)


def note_slow_dropout(module: nn.Module) -> None:
    """cuDNN draws an RNN's dropout from a state of its own, which it rebuilds whenever the generator is seeded."""
    for name, part in module.named_modules():
        if isinstance(part, nn.RNNBase) and part.dropout > 0 and part.num_layers > 1 and torch.backends.cudnn.enabled:
            print(
                f"note: {name or 'the module'} has dropout between its layers, for which cuDNN waits for the GPU and "
                "sets up its random state in each replica's turn.\n"
                f"      One-layer {type(part).__name__}s with nn.Dropout between them spare that time.",
                file=sys.stderr,
            )
            return


class ExtraState:
    """What parts of a module give through get_extra_state."""

    def __init__(self, module: nn.Module) -> None:
        self.parts = [part for part in module.modules() if type(part).get_extra_state is not nn.Module.get_extra_state]

    def state_dict(self) -> list[Any]:
        return [part.get_extra_state() for part in self.parts]

    def load_state_dict(self, states: list[Any]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.set_extra_state(state)
