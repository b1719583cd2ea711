"""Lockstep against PyTorch and torchvision themselves, on the embedded data. Started by .ci/full.d/pytorch."""

import gzip
import json
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import torch
import torchvision
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from torch.utils.data import DistributedSampler


def read(split):
    def idx(name, header):
        return np.frombuffer(gzip.decompress(Path(f"data/sample/{split}-{name}.gz").read_bytes()), np.uint8)[header:]

    return idx("images-idx3-ubyte", 16).reshape(-1, 28, 28), idx("labels-idx1-ubyte", 8).astype(np.int64)


def as_tensors(images, labels):
    return torch.tensor(images).permute(0, 3, 1, 2).div(255).contiguous(), torch.tensor(labels)


def shards(count, replicas, seed, epoch=0):
    samplers = [DistributedSampler(range(count), replicas, rank, seed=seed) for rank in range(replicas)]
    for sampler in samplers:
        sampler.set_epoch(epoch)
    return [torch.tensor(list(sampler)) for sampler in samplers]


class AgainstPyTorch(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        torch.set_num_threads(1)
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        # In colour, as torchvision's ResNets take.
        (x, y), (test_x, test_y) = [(np.stack([i, 255 - i, i // 2], -1), j) for i, j in (read("train"), read("t10k"))]
        np.savez(cls.folder / "data.npz", x_train=x, y_train=y, x_test=test_x, y_test=test_y)
        (cls.folder / "base.toml").write_text(
            f'dataset = "numpy"\ndata_dir = "{cls.folder}/data.npz"\ndevice = "cpu"\n'
        )
        cls.train_set, cls.test_set = as_tensors(x, y), as_tensors(test_x, test_y)

    def train(self, flags):
        out = Path(tempfile.mkdtemp(dir=self.folder))
        command = ["bazel-bin/tools/lockstep", "train", self.folder / "base.toml", "--out", out, "--processes=1"]
        subprocess.run(command + flags.split(), check=True, stdout=subprocess.DEVNULL)
        steps, epochs = [
            [json.loads(line) for line in (out / name).read_text().splitlines()]
            for name in ("steps.jsonl", "metrics.jsonl")
        ]
        return load_file(out / "model.safetensors"), [step["loss"] for step in steps], epochs

    def test_resnets_start_from_torchvisions_weights_and_load_back(self):
        images, labels = self.train_set
        for name in ("resnet18", "resnet34", "resnet50"):
            weights, losses, epochs = self.train(
                f"--model={name} --classes=1000 --seed=3 --replicas=1 --lr=0 --epochs=1 --steps-per-epoch=1"
            )
            torch.manual_seed(3)
            model = getattr(torchvision.models, name)()
            self.assertTrue(all(torch.equal(value, weights[key]) for key, value in model.named_parameters()))
            rows = shards(len(labels), 1, 3)[0][:32]
            self.assertAlmostEqual(losses[0] / cross_entropy(model(images[rows]), labels[rows]).item(), 1, delta=1e-4)
            torch.testing.assert_close(weights, dict(model.state_dict()), rtol=1e-3, atol=1e-4)
            model.load_state_dict(weights, strict=True)
            with torch.no_grad():
                loss = cross_entropy(model.eval()(self.test_set[0]), self.test_set[1]).item()
            self.assertAlmostEqual(epochs[0]["test_loss"] / loss, 1, delta=1e-4)

    def test_a_resnets_gradients_are_as_near_to_float64_as_pytorchs_own(self):
        images, labels = self.train_set
        weights, _, _ = self.train("--model=resnet50 --replicas=2 --lr=1 --epochs=1 --steps-per-epoch=1 --no-eval")
        gradients = {}
        for dtype in (torch.float32, torch.float64):
            torch.manual_seed(0)
            model = torchvision.models.resnet50(num_classes=10).to(dtype)
            for shard in shards(len(labels), 2, 0):
                (cross_entropy(model(images[shard[:32]].to(dtype)), labels[shard[:32]]) / 2).backward()
            gradients[dtype] = torch.cat([value.grad.flatten() for value in model.parameters()])
        ours = torch.cat([(value.detach() - weights[key]).flatten() for key, value in model.named_parameters()])
        exact = gradients[torch.float64]
        errors = [((got - exact).norm() / exact.norm()).item() for got in (ours, gradients[torch.float32])]
        print(f"relative error of the gradient: Lockstep {errors[0]:.1e}, PyTorch {errors[1]:.1e}")
        self.assertLess(errors[0], 3 * errors[1])

    def test_the_mlp_follows_pytorch_step_by_step(self):
        images, labels = self.train_set
        images = (images - images.mean((0, 2, 3), keepdim=True)) / images.std((0, 2, 3), keepdim=True)
        _, losses, _ = self.train(
            "--seed=5 --replicas=3 --epochs=2 --accumulate=2 --normalize --optimizer=adamw --lr=0.0001 --scale-lr "
            "--weight-decay=0.1 --clip-norm=1 --schedule=cosine"
        )
        torch.manual_seed(5)
        layers = [torch.nn.Flatten(), torch.nn.Linear(3 * 784, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)]
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.0003, weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(losses))
        expected = []
        for epoch in range(2):
            for step in torch.stack(shards(len(labels), 3, 5, epoch)).split(64, dim=1):
                batches = [rows.flatten() for rows in step.split(32, dim=1)]
                parts = [cross_entropy(model(images[rows]), labels[rows]) for rows in batches]
                optimizer.zero_grad()
                torch.stack(parts).mean().backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
                optimizer.step()
                schedule.step()
                expected.append(np.average([part.item() for part in parts], weights=[len(rows) for rows in batches]))
        np.testing.assert_allclose(losses, expected, rtol=1e-4)


if __name__ == "__main__":
    unittest.main()
