"""The MLP on MNIST, written against PyTorch DDP and mp.spawn. Only the back end's name and its import are Lockstep's.

lockstep fetch mlp_mnist_4gpu --data-dir=datasets
python mnist_ddp.py datasets/mnist
"""

import argparse
import gzip
import itertools
import os
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import lockstep  # noqa: F401


def read_idx(path: Path, header: int) -> torch.Tensor:
    data = path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header)


def train(rank: int, args: argparse.Namespace) -> None:
    dist.init_process_group("lockstep", rank=rank, world_size=args.processes)
    torch.set_num_threads(1)
    images = read_idx(args.data / "train-images-idx3-ubyte", 16).view(-1, 28, 28) / 255
    dataset = TensorDataset(images, read_idx(args.data / "train-labels-idx1-ubyte", 8).long())
    sampler: DistributedSampler[int] = DistributedSampler(dataset)
    loader = DataLoader(dataset, batch_size=32, sampler=sampler)

    torch.manual_seed(0)
    layers = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        totals = torch.zeros(2, dtype=torch.float64)
        for x, y in itertools.islice(loader, args.steps_per_epoch):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            totals += torch.tensor([loss.item() * len(y), len(y)], dtype=torch.float64)
        dist.all_reduce(totals)
        if rank == 0:
            print(f"epoch {epoch + 1} loss {totals[0] / totals[1]:.9f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the IDX files")
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--steps-per-epoch", type=int)
    arguments = parser.parse_args()
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    os.environ.setdefault("MASTER_PORT", "29500")
    mp.spawn(train, args=(arguments,), nprocs=arguments.processes)
