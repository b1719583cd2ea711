"""Fine-tunes timm's ResNet-18 on CIFAR-10, with Lightning.

pip install lightning timm
lockstep fetch resnet50_4gpu --data-dir=datasets
lockstep launch --nproc-per-node=2 -- python lightning_resnet.py datasets/cifar-10-batches-bin --out=runs/cifar

It gives the same bits on one to four processes, and goes on from its last checkpoint when it is started again.
"""

import argparse
from pathlib import Path

import lightning
import timm
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from lockstep.lightning import Strategy


def read_cifar10(files: list[Path]) -> TensorDataset:
    records = torch.frombuffer(bytearray().join(map(Path.read_bytes, files)), dtype=torch.uint8).view(-1, 3073)
    return TensorDataset(records[:, 1:].unflatten(1, (3, 32, 32)), records[:, 0].long())


class Classifier(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__()
        self.net = timm.create_model(name, pretrained=True, num_classes=10, drop_rate=0.1)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        loss = cross_entropy(self.net(images / 64 - 2), labels)
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        images, labels = batch
        self.log("val_accuracy", (self.net(images / 64 - 2).argmax(1) == labels).float().mean(), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the .bin files")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="resnet18.a1_in1k", help="one of timm's")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--save-every", type=int, default=200)
    args = parser.parse_args()

    lightning.seed_everything(0)
    trainer = lightning.Trainer(
        strategy=Strategy(replicas=4, out=args.out / "lockstep"),
        default_root_dir=args.out,
        max_steps=args.steps,
        callbacks=ModelCheckpoint(args.out, every_n_train_steps=args.save_every, save_last=True),
    )
    trainer.fit(
        Classifier(args.model),
        DataLoader(read_cifar10(sorted(args.data.glob("data_batch_*.bin"))), args.batch_size, shuffle=True),
        DataLoader(read_cifar10([args.data / "test_batch.bin"]), args.batch_size),
        ckpt_path="last",
    )


if __name__ == "__main__":
    main()
