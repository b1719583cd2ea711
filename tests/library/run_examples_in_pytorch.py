"""examples/regression.cc and char_transformer.cc without dropout, with PyTorch's DistributedDataParallel.

    torchrun --nproc-per-node=4 run_examples_in_pytorch.py RUN [TEXT_FILE]

It fails unless the run folder's losses and final weights are within 1e-5 of its own.
"""

import json
import os
import struct
import sys
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional
from torch.utils.data import DistributedSampler, TensorDataset

TOLERANCE = 1e-5
CONTEXT, WIDTH, HEADS, PADDING = 64, 32, 4, -1


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.norm, self.output = nn.Linear(8, 32, bias=False), nn.BatchNorm1d(32), nn.Linear(32, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.norm(self.hidden(x)).tanh()).squeeze(1)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.feed_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention_in, self.attention_out = nn.Linear(WIDTH, 3 * WIDTH, bias=False), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.attention_in(self.attention_norm(x)).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attention_out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.feed_norm(x))))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.first, self.second, self.head = Block(), Block(), nn.Linear(WIDTH, 256)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.second(self.first(self.tokens(x) + self.places.weight)))


def batches(count: int, batch_size: int, epoch: int) -> tuple[Tensor, ...]:
    sampler: DistributedSampler[int] = DistributedSampler(TensorDataset(torch.arange(count)))
    sampler.set_epoch(epoch)
    return torch.tensor(list(sampler)).split(batch_size)


def total(value: Tensor) -> float:
    value = value.detach().double()
    distributed.all_reduce(value)
    return value.item()


def regression() -> tuple[nn.Module, list[float], list[float]]:
    x = torch.randn(5000, 8)
    y = x[:, 0].sin() + 0.5 * x[:, 1] * x[:, 2]
    net = Net()
    parallel = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.SGD(net.parameters(), 0.05, momentum=0.9)
    losses, test_losses = [], []
    for epoch in range(10):
        for rows in batches(4000, 32, epoch):
            optimizer.zero_grad()
            loss = functional.mse_loss(parallel(x[rows]), y[rows])
            loss.backward()
            optimizer.step()
            losses.append(total(loss) / 4)
        # LibTorch's StepLR lowers the learning rate one call later than Python's.
        if epoch > 0 and epoch % 4 == 0:
            optimizer.param_groups[0]["lr"] *= 0.5
        test_losses.append(functional.mse_loss(net.eval()(x[4000:]), y[4000:]).item())
        net.train()
    return net, losses, test_losses


def char_transformer(text: Path) -> tuple[nn.Module, list[float], list[float]]:
    padded = ([*b"\n", *line, *b"\n"] + [PADDING] * CONTEXT for line in text.read_bytes().split(b"\n") if line)
    lines = torch.tensor([line[: CONTEXT + 1] for line in padded])
    net = Transformer()
    parallel = nn.parallel.DistributedDataParallel(net)
    optimizer = torch.optim.AdamW(net.parameters(), 0.003, eps=1e-6)
    losses = []
    for epoch in range(5):
        for rows in batches(len(lines), 4, epoch):
            optimizer.zero_grad()
            logits, targets = parallel(lines[rows, :-1].clamp_min(0)).flatten(0, 1), lines[rows, 1:].flatten()
            share = functional.cross_entropy(logits, targets, ignore_index=PADDING, reduction="sum")
            share = share / total(targets.ne(PADDING).sum())
            (share * 4).backward()
            nn.utils.clip_grad_norm_(net.parameters(), 1.0)
            optimizer.step()
            losses.append(total(share))
    return net, losses, []


def logged(log: Path, key: str) -> Tensor:
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    return torch.tensor([row[key] for row in rows if key in row], dtype=torch.float64)


def stored(file: bytes, name: str, like: Tensor) -> Tensor:
    (length,) = struct.unpack_from("<Q", file)
    begin, end = json.loads(file[8 : 8 + length])[name]["data_offsets"]
    return torch.frombuffer(bytearray(file[8 + length :][begin:end]), dtype=like.dtype).view_as(like)


def check(what: str, actual: Tensor, expected: Tensor) -> None:
    assert actual.shape == expected.shape, f"{what}: {len(actual)} values, not {len(expected)}"
    if len(expected) > 0:
        gap = (actual - expected).abs().max().item()
        print(f"{what}: {len(expected)} values, at most {gap:.1e} apart", flush=True)
        assert gap <= TOLERANCE


def main() -> None:
    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    run = Path(sys.argv[1])
    net, losses, test_losses = char_transformer(Path(sys.argv[2])) if len(sys.argv) > 2 else regression()
    if distributed.get_rank() == 0:
        check("step losses", logged(run / "steps.jsonl", "loss"), torch.tensor(losses, dtype=torch.float64))
        check("test losses", logged(run / "metrics.jsonl", "test_loss"), torch.tensor(test_losses))
        file, state = (run / "model.safetensors").read_bytes(), net.state_dict()
        actual = torch.cat([stored(file, name, tensor).flatten() for name, tensor in state.items()])
        check("weights", actual, torch.cat([tensor.flatten() for tensor in state.values()]))
    distributed.barrier()
    os._exit(0)  # Tearing the Gloo group down can hang.


main()
