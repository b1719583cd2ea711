"""examples/own_loop.cc with PyTorch's DistributedDataParallel, for torchrun."""

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

distributed.init_process_group("gloo")
torch.manual_seed(0)
images = torch.randn(1000, 1, 8, 8)
data = TensorDataset(images, nn.functional.avg_pool2d(images, 4).flatten(1).argmax(1))
net = nn.Sequential(nn.Conv2d(1, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 4))
parallel = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.Adam(net.parameters(), 0.01)
sampler: DistributedSampler[int] = DistributedSampler(data)
for epoch in range(5):
    sampler.set_epoch(epoch)
    total = torch.zeros((), dtype=torch.float64)
    for batch, labels in DataLoader(data, 32, sampler=sampler):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(parallel(batch), labels)
        loss.backward()
        optimizer.step()
        total += loss.item() * len(labels)
    distributed.all_reduce(total)
    if distributed.get_rank() == 0:
        print(f"epoch {epoch + 1} loss {total / len(sampler) / distributed.get_world_size():.9f}")
distributed.destroy_process_group()
