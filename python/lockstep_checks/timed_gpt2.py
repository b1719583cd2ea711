"""Trains GPT-2 small in bf16 on random tokens, one replica a process, with lockstep.Run or with tuned DDP.

Both use fused AdamW and clipping. DDP keeps its data on the GPU, has bucket views, and prints each epoch as JSON.
"""

import argparse
import json
import os
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import TensorDataset

from lockstep_checks import peer
from lockstep_checks.gpt2 import Gpt2, tiny_gpt2

BATCH, EPOCHS = 8, 2


def loss_of(model: nn.Module, batch: torch.Tensor) -> torch.Tensor:
    with torch.autocast(batch.device.type, torch.bfloat16):
        return model(batch)


def update(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


def with_lockstep(model: Gpt2, optimizer: torch.optim.Optimizer, steps: int, args: argparse.Namespace) -> None:
    import lockstep

    size = int(os.environ["WORLD_SIZE"])
    with lockstep.Run(model, optimizer, replicas=size, device=args.device, out=args.out, keep_checkpoints=1) as run:
        for step in run.steps(TensorDataset(model.random_texts(steps * BATCH * size)), batch_size=BATCH, epochs=EPOCHS):
            for (batch,) in step:
                run.backward(loss_of(model, batch))
            update(model, optimizer)


def with_ddp(model: Gpt2, optimizer: torch.optim.Optimizer, steps: int, args: argparse.Namespace) -> None:
    if args.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    group = peer.Ddp(torch.device(args.device))
    shared = nn.parallel.DistributedDataParallel(model.to(args.device), gradient_as_bucket_view=True)
    batches = model.random_texts(steps * BATCH).to(args.device).split(BATCH)
    for _ in range(EPOCHS):
        start = time.perf_counter()
        for batch in batches:
            optimizer.zero_grad()
            loss_of(shared, batch).backward()
            update(model, optimizer)
        model.tokens.weight[0, 0].item()  # Waits for the last update.
        seconds = time.perf_counter() - start
        if group.rank == 0:
            print(
                json.dumps({"seconds": seconds, "samples_per_second": steps * BATCH * group.size / seconds}), flush=True
            )
    group.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["lockstep", "ddp"])
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--tiny", action="store_true", help="a tiny model, for three steps")
    args = parser.parse_args()
    torch.manual_seed(0)
    model = tiny_gpt2() if args.tiny else Gpt2()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    (with_lockstep if args.framework == "lockstep" else with_ddp)(model, optimizer, 3 if args.tiny else 50, args)


if __name__ == "__main__":
    main()
