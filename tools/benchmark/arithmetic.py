"""Prints, as JSON, what one busy core of two reaches in a large matmul, and the named recipe's FLOPs a sample.

The matmul is PyTorch's or Lockstep's, whichever is faster, as MKL leaves much of an AMD core unused.
"""

import json
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.flop_counter import FlopCounterMode

from lockstep_checks import datasets, peer, runs

SIZE, TRIES = 2048, 8


def flops_per_sample(recipe: datasets.Recipe) -> float:
    """Of the matmuls and convolutions, forward and backward, taps on padding included."""
    model = peer.make_model(recipe)
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(2, *recipe.shape)).sum().backward()
    return counter.get_total_flops() / 2


def main() -> None:
    torch.set_num_threads(1)
    group = peer.Ddp(torch.device("cpu"))
    left, right, product = torch.rand(3, SIZE, SIZE)
    best = 0.0
    for _ in range(TRIES):
        dist.barrier()
        start = time.perf_counter()
        torch.mm(left, right, out=product)
        best = max(best, group.mean(torch.tensor(2 * SIZE**3 / (time.perf_counter() - start))))
    own = runs.run([Path(__file__).with_name("large_matmul")]).output
    best = max(best, group.mean(torch.tensor(float(own))))
    if group.rank == 0:
        cost = flops_per_sample(datasets.RECIPES[sys.argv[1]])
        print(json.dumps({"flops_per_core": best, "flops_per_sample": cost}), flush=True)
    group.close()


if __name__ == "__main__":
    main()
