"""The recipes, and their data files."""

from __future__ import annotations

import random
import shutil
import struct
from dataclasses import dataclass, replace
from pathlib import Path

MNIST_IMAGES, MNIST_LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
MNIST_TEST = ("t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
IMAGES_HEADER, LABELS_HEADER = struct.Struct(">4I"), struct.Struct(">2I")
CIFAR_BATCHES = [f"data_batch_{number}.bin" for number in range(1, 6)]


@dataclass(frozen=True)
class Recipe:
    name: str
    experiment: str
    dataset: str
    first_file: str
    shape: tuple[int, int, int]
    batch: int
    reshuffle: bool
    flags: tuple[str, ...] = ()  # What it changes in the experiment.

    def find_data(self, root: Path) -> Path | None:
        """The folder at or below `root` that has the unpacked files. Fashion-MNIST's have the same names as MNIST's."""
        found = [file for depth in range(3) for file in sorted(root.glob("*/" * depth + self.first_file))]
        return next((file.parent for file in found if "fashion" not in str(file.relative_to(root)).lower()), None)


MLP = Recipe("mlp", "mlp_mnist_4gpu.toml", "mnist", MNIST_IMAGES, (1, 28, 28), batch=32, reshuffle=True)
RESNET = Recipe("resnet50", "resnet50_4gpu.toml", "cifar10", CIFAR_BATCHES[0], (3, 32, 32), batch=64, reshuffle=False)
RESNET18 = replace(RESNET, name="resnet18", flags=("--model=resnet18", "--stem=cifar", "--classes=10"))
RECIPES = {recipe.name: recipe for recipe in (MLP, RESNET, RESNET18)}


def read_training_split(recipe: Recipe, folder: Path) -> tuple[bytearray, bytearray]:
    """The pixels, image after image and channel after channel, and the labels."""
    if recipe is MLP:
        images, labels = (bytearray((folder / name).read_bytes()) for name in (MNIST_IMAGES, MNIST_LABELS))
        del images[: IMAGES_HEADER.size], labels[: LABELS_HEADER.size]
        return images, labels
    records = bytearray()
    for name in CIFAR_BATCHES:
        records += (folder / name).read_bytes()
    labels = records[::3073]
    del records[::3073]
    return records, labels


def repeat_mnist(source: Path, folder: Path, copies: int) -> None:
    """Writes MNIST with its training split `copies` times over.

    In small pieces, since a child process's peak memory is never below its parent's.
    """
    folder.mkdir()
    for name, header in ((MNIST_IMAGES, IMAGES_HEADER), (MNIST_LABELS, LABELS_HEADER)):
        with (source / name).open("rb") as original, (folder / name).open("wb") as repeated:
            magic, count, *shape = header.unpack(original.read(header.size))
            repeated.write(header.pack(magic, count * copies, *shape))
            for _ in range(copies):
                original.seek(header.size)
                shutil.copyfileobj(original, repeated)
    for name in MNIST_TEST:
        shutil.copyfile(source / name, folder / name)


def write_noise(recipe: Recipe, folder: Path, count: int) -> None:
    """Writes seeded noise in the format of the recipe's data. It takes as long to train on as the real thing."""
    folder.mkdir(parents=True)
    generator = random.Random(0)
    if recipe is MLP:
        for images, labels, size in ((MNIST_IMAGES, MNIST_LABELS, count), (*MNIST_TEST, 10)):
            (folder / images).write_bytes(IMAGES_HEADER.pack(0x803, size, 28, 28) + generator.randbytes(size * 784))
            (folder / labels).write_bytes(LABELS_HEADER.pack(0x801, size) + bytes(i % 10 for i in range(size)))
        return
    for name, size in [*((name, count // 5) for name in CIFAR_BATCHES), ("test_batch.bin", 10)]:
        (folder / name).write_bytes(b"".join(bytes([i % 10]) + generator.randbytes(3072) for i in range(size)))
