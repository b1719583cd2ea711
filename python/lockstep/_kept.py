"""Saves and restores, in place, each kind of thing that a checkpoint can hold."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch


def name_each(state: object) -> dict[str, Any]:
    """The option `state`, as names and what to keep under them."""
    if isinstance(state, list | dict) and not state:  # It names nothing to keep, so it is itself the thing.
        return {".state": state}
    if isinstance(state, Mapping):
        return dict(state)
    several = isinstance(state, Iterable) and not hasattr(state, "state_dict") and not isinstance(state, torch.Tensor)
    listed: Any = state if several else [] if state is None else [state]
    return {f"state{index}": kept for index, kept in enumerate(listed)}


def state_of(name: str, kept: Any) -> object:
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
    groups = optimizer.param_groups
    optimizer.load_state_dict(state)
    # That makes new groups, but a wrapper or the program may hold the old ones.
    for group, loaded_group in zip(groups, optimizer.param_groups, strict=True):
        group.update(loaded_group)
    if "param_groups" in vars(optimizer):
        optimizer.param_groups = groups
    for group, saved_group in zip(groups, state.get("param_groups", ()), strict=False):
        for parameter, number in zip(group["params"], saved_group["params"], strict=True):
            for key, saved in state["state"].get(number, {}).items():
                loaded = optimizer.state[parameter].get(key)
                if not isinstance(saved, torch.Tensor) or not isinstance(loaded, torch.Tensor):
                    continue
                # It also gives all state its parameter's type, which would round the float32 of bfloat16 weights.
                if loaded.dtype != saved.dtype:
                    loaded = optimizer.state[parameter][key] = saved.to(loaded.device)
                # A fused kernel takes the state to be laid out like its parameter, which may be channels-last.
                if loaded.shape == parameter.shape and loaded.stride() != parameter.stride():
                    like = torch.empty_like(parameter, dtype=loaded.dtype, device=loaded.device)
                    optimizer.state[parameter][key] = like.copy_(loaded)


def restore(kept: Any, state: Any) -> None:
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
