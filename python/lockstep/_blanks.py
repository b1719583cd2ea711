"""A module that was made on the meta device. It gets memory from the run, and then its values from the program."""

import torch
from torch import nn

from lockstep._native import Error

_UNSET = 0xFF  # In each byte, which makes a float NaN. The engine fills sharded parameters alike.


def give_memory(module: nn.Module, device: torch.device, is_sharded: bool) -> dict[str, torch.Tensor]:
    """Returns the tensors that had none. They stay the same objects, as an optimizer may have them already."""
    blanks = {name: one for name, one in [*module.named_parameters(), *module.named_buffers()] if one.is_meta}
    for blank in blanks.values():
        real = torch.empty_like(blank, device=device)
        if isinstance(blank, nn.Parameter):
            real = nn.Parameter(real, blank.requires_grad)
        if isinstance(blank, nn.Parameter) and is_sharded:
            real.untyped_storage().resize_(0)  # Only its owner will have any.
        else:
            real.detach().as_strided([real.numel()], [1]).view(torch.uint8).fill_(_UNSET)
        vars(real).update(vars(blank))
        torch.utils.swap_tensors(blank, real)
    return blanks


def check_are_filled(blanks: dict[str, torch.Tensor]) -> None:
    for name, tensor in blanks.items():
        values = tensor.detach()
        if not values.is_floating_point():
            is_unset = values.numel() > 0 and (values.flatten().view(torch.uint8) == _UNSET).all()
        else:
            is_unset = values.numel() > 0 and values.max().isnan()
        if is_unset:
            raise Error(
                f"{name} was made on the meta device, and has no values yet.\n"
                "Initialize or load the module between making the Run and calling run.steps."
            )
