"""Exports a classifier for `lockstep train --model=FILE.pt`: python export_model.py [FILE.pt]"""

import sys

import torch
from torch import nn


def make_model() -> nn.Module:
    """Takes [batch, channels, height, width] and gives a score for each class."""
    return nn.Sequential(
        nn.Conv2d(1, 4, 7, stride=7, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(0.1),
        nn.Linear(4 * 4 * 4, 10),
    )


if __name__ == "__main__":
    if not hasattr(torch.jit, "script"):
        sys.exit(f"error: torch {torch.__version__} has no TorchScript. Export with 2.11, or train with lockstep.Run.")
    torch.manual_seed(0)
    torch.jit.script(make_model()).save(sys.argv[1] if len(sys.argv) > 1 else "model.pt")
