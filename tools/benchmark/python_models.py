"""Trains one Python model with lockstep.Run or with tuned DDP, one replica a process, and prints each epoch as JSON.

Both get the same module, optimizer and resident data. ResNet-18 is channels-last under both.
"""

import argparse
import itertools
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DistributedSampler, TensorDataset

from lockstep_checks import datasets, peer


@dataclass(frozen=True)
class Job:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    data: TensorDataset
    batch: int
    loss: Callable[..., torch.Tensor]  # Of the model and a batch's tensors.


def classification(model: nn.Module, recipe: datasets.Recipe, folder: Path) -> Job:
    images, labels = (
        torch.frombuffer(part, dtype=torch.uint8) for part in datasets.read_training_split(recipe, folder)
    )
    # Bytes, so that the peak of memory is training's and not the conversion's.
    data = TensorDataset(images.view(-1, *recipe.shape), labels.long())
    sgd = torch.optim.SGD(model.parameters(), lr=0.01)
    return Job(model, sgd, data, recipe.batch, lambda net, x, y: nn.functional.cross_entropy(net(x / 255), y))


def mlp(folder: Path) -> Job:
    return classification(peer.make_model(datasets.MLP), datasets.MLP, folder)


def resnet18(folder: Path) -> Job:
    import torchvision

    model = torchvision.models.resnet18(num_classes=10).to(memory_format=torch.channels_last)
    return classification(model, datasets.RESNET, folder)


def distilgpt2(_folder: Path) -> Job:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
    tokens = TensorDataset(torch.randint(model.config.vocab_size, (1024, 128)))  # Text would take as long.
    adamw = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    return Job(model, adamw, tokens, 2, lambda net, ids: net(ids, labels=ids, use_cache=False).loss)


JOBS = {job.__name__: job for job in (mlp, resnet18, distilgpt2)}


def train_with_lockstep(job: Job, args: Any) -> None:
    import lockstep

    lockstep.optimize(job.model)
    with lockstep.Run(job.model, job.optimizer, replicas=2, out=args.out, keep_checkpoints=1, quiet=True) as run:
        for step in run.steps(job.data, batch_size=job.batch, epochs=args.epochs, steps_per_epoch=args.steps_per_epoch):
            for batch in step:
                run.backward(job.loss(job.model, *batch))
            job.optimizer.step()
    if run.rank == 0:
        print((args.out / "metrics.jsonl").read_text())


def train_with_ddp(job: Job, args: Any) -> None:
    group = peer.Ddp(torch.device("cpu"))
    model = nn.parallel.DistributedDataParallel(job.model, gradient_as_bucket_view=True)
    sampler: DistributedSampler[int] = DistributedSampler(job.data)
    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        batches = torch.tensor(list(sampler)).split(job.batch)
        start = time.perf_counter()
        for rows in itertools.islice(batches, args.steps_per_epoch):
            job.optimizer.zero_grad()
            job.loss(model, *(tensor.index_select(0, rows) for tensor in job.data.tensors)).backward()
            job.optimizer.step()
        seconds = time.perf_counter() - start
        if group.rank == 0:
            speed = min(args.steps_per_epoch * job.batch, len(sampler)) * group.size / seconds
            print(json.dumps({"seconds": seconds, "samples_per_second": speed}), flush=True)
    group.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["lockstep", "ddp"])
    parser.add_argument("model", choices=JOBS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--steps-per-epoch", type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    (train_with_lockstep if args.framework == "lockstep" else train_with_ddp)(JOBS[args.model](args.data), args)


if __name__ == "__main__":
    main()
