"""ResNet-50 on CIFAR-10, written against Horovod. Only the import of `hvd` is Lockstep's.

lockstep fetch resnet50_4gpu --data-dir=datasets
lockstep launch --nproc-per-node=4 -- python resnet50_horovod.py datasets/cifar-10-batches-bin
"""

import argparse
import itertools
from pathlib import Path

import torch
import torchvision
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import lockstep.horovod.torch as hvd


def read_cifar10(folder: Path) -> TensorDataset:
    data = bytearray().join((folder / f"data_batch_{number}.bin").read_bytes() for number in range(1, 6))
    records = torch.frombuffer(data, dtype=torch.uint8).view(-1, 3073)
    return TensorDataset(records[:, 1:].unflatten(1, (3, 32, 32)), records[:, 0].long())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the .bin files")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--steps-per-epoch", type=int)
    parser.add_argument("--batch-size", type=int, default=64)
    args = parser.parse_args()

    hvd.init()
    torch.set_num_threads(1)
    device = torch.device("cuda", hvd.local_rank()) if torch.cuda.is_available() else torch.device("cpu")
    dataset = read_cifar10(args.data)
    sampler: DistributedSampler[int] = DistributedSampler(dataset, num_replicas=hvd.size(), rank=hvd.rank())
    loader = DataLoader(dataset, batch_size=args.batch_size, sampler=sampler)

    torch.manual_seed(0)
    model = torchvision.models.resnet50().to(device)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.01), model.named_parameters())
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    hvd.broadcast_optimizer_state(optimizer, root_rank=0)
    for epoch in range(args.epochs):
        totals = torch.zeros(2, dtype=torch.float64)
        for x, y in itertools.islice(loader, args.steps_per_epoch):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(x.to(device) / 255), y.to(device))
            loss.backward()
            optimizer.step()
            totals += torch.tensor([loss.item() * len(y), len(y)], dtype=torch.float64)
        totals = hvd.allreduce(totals, op=hvd.Sum)
        if hvd.rank() == 0:
            print(f"epoch {epoch + 1} loss {totals[0] / totals[1]:.9f}", flush=True)
    hvd.shutdown()


if __name__ == "__main__":
    main()
