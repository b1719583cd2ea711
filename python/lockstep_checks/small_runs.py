"""Trains a tiny GPT-2 for a few steps, with lockstep.Run or as a DDP script over Lockstep's back end."""

import argparse
import copy
import hashlib
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import lockstep
from lockstep_checks.gpt2 import tiny_gpt2

BATCH, FATAL_STEP = 4, 2


def train(args: argparse.Namespace) -> None:
    # On a GPU, attention's backward is split by blocks of keys, so the order of its sums shows only in long texts.
    context = 32 if args.device == "cpu" else 320
    model = tiny_gpt2(context)
    texts = model.random_texts(2 * (4 * BATCH + 1))  # The last batch has one text.

    def collate(rows: list[int]) -> torch.Tensor:
        return texts[rows, : context + 1 if len(rows) == BATCH and rows[0] % 2 else context * 3 // 4]

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    forward = torch.compile(model, backend=args.compile) if args.compile else model
    killed, ready = (Path(f"{args.out}-{event}") for event in ("killed", "newcomer"))
    with lockstep.Run(model, optimizer, replicas=2, device=args.device, out=args.out, checkpoint_every=1) as run:
        steps = run.steps(len(texts), batch_size=BATCH, epochs=args.epochs, collate_fn=collate)
        if killed.exists():
            ready.touch()
        for step in steps:
            if args.kill and (step.index, run.rank) == (FATAL_STEP, 1) and not killed.exists():
                killed.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            for batch in step:
                with torch.autocast(args.device, torch.bfloat16, enabled=args.bf16):
                    loss = forward(batch)
                run.backward(loss, weight=(batch[:, 1:] >= 0).sum())
            run.log("gradient_norm", nn.utils.clip_grad_norm_(model.parameters(), 1.0))
            optimizer.step()
            if args.await_newcomer and run.size == 1:  # Or the run would end before the newcomer has started.
                while not ready.exists():
                    time.sleep(0.1)
                time.sleep(1)


def ddp(args: argparse.Namespace) -> None:
    dist.init_process_group("lockstep")
    rank, size = dist.get_rank(), dist.get_world_size()
    if args.device == "cuda":
        torch.cuda.set_device(rank % torch.cuda.device_count())
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    alone = tiny_gpt2(dropout=0).to(args.device)
    shared = nn.parallel.DistributedDataParallel(copy.deepcopy(alone), bucket_cap_mb=0.5)
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (shared, alone)]
    for batch in alone.random_texts(5 * size * BATCH).to(args.device).split(size * BATCH):
        loss, expected = shared(batch.chunk(size)[rank]), alone(batch)
        for one, optimizer in zip((loss, expected), optimizers, strict=True):
            optimizer.zero_grad()
            one.backward()
            optimizer.step()
        mean = loss.detach()
        dist.all_reduce(mean, dist.ReduceOp.AVG)
        torch.testing.assert_close(mean, expected.detach(), rtol=1e-4, atol=0)
    weights, expected_weights = (nn.utils.parameters_to_vector(model.parameters()) for model in (shared, alone))
    torch.testing.assert_close(weights, expected_weights, rtol=0, atol=1e-4)
    os.write(1, f"weights {hashlib.sha256(repr(weights.tolist()).encode()).hexdigest()}\n".encode())
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", choices=["train", "ddp"])
    parser.add_argument("--device", choices=["cpu", "cuda"], required=True)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--compile", metavar="BACKEND")
    parser.add_argument("--kill", action="store_true", help="rank 1 kills itself, once")
    parser.add_argument("--await-newcomer", action="store_true", help="slow down while the run has one process")
    args = parser.parse_args()
    torch.manual_seed(0)
    (train if args.program == "train" else ddp)(args)


if __name__ == "__main__":
    main()
