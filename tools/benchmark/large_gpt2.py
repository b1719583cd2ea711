"""Times GPT-2 under AdamW with clipping on two processes, and prints the speed or a checkpoint's stall as JSON."""

import argparse
import itertools
import json
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from lockstep_checks.gpt2 import Block, Gpt2

BATCH, CONTEXT = 2, 128
WARM_UP_STEPS, TIMED_STEPS = 2, 3
STEPS_BETWEEN_CHECKPOINTS, CHECKPOINTS = 3, 3


def update(model: Gpt2, optimizer: torch.optim.Optimizer) -> None:
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()


def lockstep_steps(model: Gpt2, out: Path, **options: Any) -> Iterator[Any]:
    """Yields before and after each step. Its caller leaves it before the epoch's checkpoint."""
    import lockstep

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    run = lockstep.Run(model, optimizer, replicas=2, out=out, quiet=True, **options)
    for step in run.steps(model.random_texts(1000), batch_size=BATCH):
        yield optimizer
        for texts in step:
            run.backward(model(texts))
        update(model, optimizer)
        yield optimizer


def fsdp2_steps(model: Gpt2) -> Iterator[Any]:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for part in [*(part for part in model.modules() if isinstance(part, Block)), model]:
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    while True:
        yield optimizer
        model(model.random_texts(BATCH)).backward()
        update(model, optimizer)
        optimizer.zero_grad()
        yield optimizer


def samples_per_second(steps: Iterator[Any]) -> float:
    times = [time.perf_counter() for _ in zip(range(2 * (WARM_UP_STEPS + TIMED_STEPS)), steps, strict=False)]
    return 2 * BATCH * TIMED_STEPS / (times[-1] - times[2 * WARM_UP_STEPS - 1])


def stalls(model: Gpt2, out: Path, by_torch: bool) -> Iterator[float]:
    """The seconds between two steps, each time that the run saves its 1.5 GB there."""
    steps = lockstep_steps(model, out, checkpoint_every=0 if by_torch else STEPS_BETWEEN_CHECKPOINTS)
    next(steps)
    while True:
        *_, optimizer = (next(steps) for _ in range(2 * STEPS_BETWEEN_CHECKPOINTS - 1))
        start = time.perf_counter()
        if by_torch and os.environ["RANK"] == "0":
            with open(out / "state.pt", "wb") as file:
                torch.save([model.state_dict(), optimizer.state_dict()], file)
                os.fsync(file)
        next(steps)
        yield time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["fsdp2", "none", "optimizer", "parameters", "checkpoint", "torch.save"])
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = Gpt2(context=CONTEXT)
    if args.what in ("checkpoint", "torch.save"):
        each = list(itertools.islice(stalls(model, args.out, by_torch=args.what == "torch.save"), CHECKPOINTS))
        figure = statistics.mean(each)
    else:
        steps = fsdp2_steps(model) if args.what == "fsdp2" else lockstep_steps(model, args.out, shard=args.what)
        figure = samples_per_second(steps)
    if os.environ["RANK"] == "0":
        print(json.dumps({"figure": figure}), flush=True)


if __name__ == "__main__":
    main()
