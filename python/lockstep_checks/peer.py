"""Trains a recipe with PyTorch DDP or Horovod, one replica a process, and prints a line of JSON for each epoch.

Horovod's environment has Python 3.9. With --tuned or --stock, nothing but PyTorch is needed.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import itertools
import json
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler, TensorDataset

from lockstep_checks import datasets, resnet

Batch = tuple[torch.Tensor, torch.Tensor]


def make_model(recipe: datasets.Recipe) -> nn.Module:
    if recipe is datasets.MLP:
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    if recipe is datasets.RESNET18:
        return resnet.resnet18_for_cifar()
    if importlib.util.find_spec("torchvision") is None:
        return resnet.resnet50()
    import torchvision

    return torchvision.models.resnet50()


class PilImages(Dataset[Any]):
    """Does for each sample what torchvision's data sets do under ToTensor."""

    def __init__(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        from PIL import Image
        from torchvision.transforms import ToTensor

        self.images = images.permute(0, 2, 3, 1).squeeze(3).contiguous().numpy()
        self.labels = labels.tolist()
        self.to_image, self.to_tensor = Image.fromarray, ToTensor()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self.to_tensor(self.to_image(self.images[index])), self.labels[index]


class Ddp:
    def __init__(self, device: torch.device) -> None:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        self.rank, self.size = dist.get_rank(), dist.get_world_size()

    def prepare(self, model: nn.Module, tuned: bool) -> tuple[nn.Module, torch.optim.Optimizer]:
        if tuned:
            model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        sgd = torch.optim.SGD(model.parameters(), lr=0.01)
        return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=tuned), sgd

    def mean(self, value: torch.Tensor) -> float:
        dist.all_reduce(value)
        return value.item() / self.size

    def close(self) -> None:
        dist.barrier()
        os._exit(0)  # Tearing the Gloo group down can hang PyTorch 2.10.


class Horovod:
    def __init__(self) -> None:
        import horovod.torch as hvd

        hvd.init()
        self.hvd, self.rank, self.size = hvd, hvd.rank(), hvd.size()

    def prepare(self, model: nn.Module, tuned: bool) -> tuple[nn.Module, torch.optim.Optimizer]:
        """Tuning changes nothing here: Horovod refuses channels-last tensors."""
        sgd = self.hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.01), model.named_parameters())
        self.hvd.broadcast_parameters(model.state_dict(), root_rank=0)
        self.hvd.broadcast_optimizer_state(sgd, root_rank=0)
        return model, sgd

    def mean(self, value: torch.Tensor) -> float:
        return self.hvd.allreduce(value).item()

    def close(self) -> None:
        self.hvd.shutdown()


def make_epochs(
    args: argparse.Namespace, group: Ddp | Horovod, device: torch.device
) -> Callable[[int], Iterable[Batch]]:
    recipe = datasets.RECIPES[args.recipe]
    split = datasets.read_training_split(recipe, args.data)
    images, labels = (torch.frombuffer(part, dtype=torch.uint8) for part in split)
    images, labels = images.view(-1, *recipe.shape), labels.long()
    sampler: DistributedSampler[int] = DistributedSampler(
        TensorDataset(labels), num_replicas=group.size, rank=group.rank
    )
    if args.tuned or args.stock:
        pixels, targets = images.to(device).div(255), labels.to(device)

        def batches() -> Iterable[Batch]:
            order = torch.tensor(list(sampler), device=device)
            return ((pixels[rows], targets[rows]) for rows in order.split(recipe.batch))
    else:
        loader = DataLoader(PilImages(images, labels), batch_size=recipe.batch, sampler=sampler)

        def batches() -> Iterable[Batch]:
            return loader

    def epoch(number: int) -> Iterable[Batch]:
        sampler.set_epoch(number if recipe.reshuffle else 0)
        return itertools.islice(batches(), args.steps_per_epoch)

    return epoch


def choose_device(args: argparse.Namespace) -> torch.device:
    if args.device == "cpu":
        return torch.device("cpu")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.backends.cudnn.benchmark = args.tuned or args.stock
    torch.backends.cudnn.allow_tf32 = False  # As Lockstep's fp32.
    return torch.device("cuda", torch.cuda.current_device())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["ddp", "horovod"])
    parser.add_argument("recipe", choices=datasets.RECIPES)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the IDX or CIFAR-10 .bin files")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--steps-per-epoch", type=int)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--tuned", action="store_true", help="resident data, bucket views, channels-last")
    parser.add_argument("--stock", action="store_true", help="resident data, but the default buckets and layout")
    parser.add_argument("--compile", action="store_true", help="torch.compile the model; the first epoch pays for it")
    parser.add_argument("--bf16", action="store_true", help="autocast to bfloat16")
    args = parser.parse_args()

    torch.set_num_threads(1)
    device = choose_device(args)
    group = Ddp(device) if args.framework == "ddp" else Horovod()
    torch.manual_seed(0)
    model: Any
    model, sgd = group.prepare(make_model(datasets.RECIPES[args.recipe]).to(device), args.tuned)
    if args.compile:
        model = torch.compile(model, dynamic=False, mode="reduce-overhead" if device.type == "cuda" else None)
    batches_of = make_epochs(args, group, device)
    for epoch in range(args.epochs):
        losses, sizes, start = [], [], time.perf_counter()
        for images, labels in batches_of(epoch):
            sgd.zero_grad()
            with torch.autocast(device.type, torch.bfloat16) if args.bf16 else contextlib.nullcontext():
                loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            loss.backward()
            sgd.step()
            losses.append(loss.detach())
            sizes.append(len(labels))
        mean = group.mean((torch.stack(losses).double() * torch.tensor(sizes, device=device)).sum() / sum(sizes))
        seconds = time.perf_counter() - start
        if group.rank == 0:
            speed = sum(sizes) * group.size / seconds
            print(json.dumps({"loss": mean, "seconds": seconds, "samples_per_second": speed}), flush=True)
    group.close()


if __name__ == "__main__":
    main()
