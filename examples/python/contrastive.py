"""Trains two encoders with a contrastive loss over the batches of all replicas, as CLIP does.

lockstep launch --nproc-per-node=3 -- python contrastive.py runs/contrastive

The pairs are made up: two noisy views of one random vector.
"""

import sys

import torch
from torch import nn
from torch.nn.functional import cross_entropy, normalize
from torch.utils.data import TensorDataset

import lockstep

REPLICAS = 4


def main() -> None:
    torch.manual_seed(0)
    things = torch.randn(2048, 16)
    pairs = TensorDataset(*(things @ torch.randn(16, 32) + torch.randn(2048, 32) for _ in range(2)))
    encoders = nn.ModuleList(nn.Sequential(nn.Dropout(0.1), nn.Linear(32, 16)) for _ in range(2))
    optimizer = torch.optim.AdamW(encoders.parameters(), lr=0.01)

    def embed(views: list[torch.Tensor]) -> torch.Tensor:
        return torch.stack([normalize(encode(view)) for encode, view in zip(encoders, views, strict=True)], dim=1)

    with lockstep.Run(encoders, optimizer, replicas=REPLICAS, out=sys.argv[1] if sys.argv[1:] else None) as run:
        for step in run.steps(pairs, batch_size=32, max_steps=100):
            everyones = step.gather(embed)  # Without gradients.
            for views in step:
                with_own = [*everyones[: step.replica], embed(views), *everyones[step.replica + 1 :]]
                left, right = torch.cat(with_own).unbind(1)
                loss = cross_entropy(10 * left @ right.T, torch.arange(len(left), device=left.device))
                # Each replica gives only its own part of the gradient, and the run takes their mean, not their sum.
                run.backward(loss.detach() + REPLICAS * (loss - loss.detach()))
            optimizer.step()


if __name__ == "__main__":
    main()
