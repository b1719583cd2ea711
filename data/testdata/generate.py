"""Writes the readers' test files with the programs that users write theirs with, and torchvision's reading of them.

python generate.py PYTHON2      needs NumPy, Pillow and torchvision, and a Python 2.7 with NumPy
"""

import gzip
import io
import lzma
import pickle
import struct
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torchvision import datasets, transforms

HERE = Path(__file__).parent
SEEDS = HERE.parent / "fuzz" / "seeds"
# The original files were written by Python 2, whose strings pickle differently.
PYTHON2_BATCH = """
import cPickle, numpy, sys
rows = (numpy.arange(2 * 3072) % 251).astype('u1').reshape(2, 3072)
sys.stdout.write(cPickle.dumps({'batch_label': 'b', 'labels': [3, 9], 'data': rows, 'filenames': ['a', 'b']}, 2))
"""
# Path, Pillow's mode, and options for saving.
IMAGES: list[tuple[str, str, dict[str, Any]]] = [
    ("train/Zebra/b.PNG", "RGB", {}),
    ("train/Zebra/a10.png", "L", {}),
    ("train/Zebra/a2.png", "RGBA", {}),
    ("train/ant/z.jpg", "RGB", {}),
    ("train/ant/a/b/1.JPEG", "L", {}),
    ("train/ant/a-b/1.jpeg", "RGB", {"progressive": True}),
    ("train/ant/a/1.jpg", "CMYK", {}),
    ("train/éléphant/猫 1.png", "P", {"transparency": 0}),
    ("train/éléphant/really a png.jpg", "LA", {"format": "PNG"}),
    ("val/Zebra/1.png", "1", {}),
    ("val/ant/1.jpg", "RGB", {"subsampling": 0}),
    ("val/éléphant/1.png", "P", {"bits": 4}),
]
OTHER_FORMATS: list[tuple[str, str, dict[str, Any]]] = [
    ("train/a/1.bmp", "RGB", {}),
    ("train/a/2.BMP", "P", {}),
    ("train/a/3.bmp", "1", {}),
    ("train/a/4.ppm", "RGB", {}),
    ("train/a/5.pgm", "L", {}),
    ("train/b/1.tif", "RGB", {}),
    ("train/b/2.tiff", "L", {"compression": "tiff_lzw"}),
    ("train/b/3.tif", "RGBA", {}),
    ("train/b/4.tif", "P", {"compression": "tiff_lzw"}),
    *[(f"train/b/turned_{turn}.tif", "RGB", {"tiffinfo": {274: turn}}) for turn in (3, 5, 6, 7, 8)],
    ("val/a/1.webp", "RGB", {}),
    ("val/b/1.webp", "RGBA", {"lossless": True}),
]
SIZES = [(31, 17), (5, 9), (8, 8), (20, 43), (13, 8), (11, 8), (7, 7)]


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def write_image_folder(
    root: Path, images: list[tuple[str, str, dict[str, Any]]], sizes: list[tuple[int, int]], transform: Any
) -> None:
    random = np.random.default_rng(0)
    for index, (name, mode, options) in enumerate(images):
        width, height = sizes[index % len(sizes)]
        noise = random.integers(0, 256, (height, width, 4), dtype=np.uint8)
        image = Image.frombytes("CMYK" if mode == "CMYK" else "RGBA", (width, height), noise.tobytes())
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (image.convert("RGB").quantize(16) if mode == "P" else image.convert(mode)).save(root / name, **options)
    arrays = {}
    for split in ("train", "val"):
        samples = list(datasets.ImageFolder(root / split, transform))
        arrays[f"x_{split}"] = np.stack([np.asarray(image) for image, _ in samples])
        arrays[f"y_{split}"] = np.array([label for _, label in samples])
    np.savez_compressed(HERE / f"{root.name}_by_torchvision.npz", **arrays)


def write_images() -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    packed = io.BytesIO()
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(fileobj=packed, mode="w") as archive:
        to_square = transforms.Compose([transforms.Resize(8), transforms.CenterCrop(8)])
        for name, sizes, transform in (("one_size", [(19, 10)], None), ("any_size", SIZES, to_square)):
            write_image_folder(Path(scratch, name), IMAGES, sizes, transform)
            write(Path(scratch, name, "train/ant/Thumbs.db"), b"stray")
            archive.add(Path(scratch, name), name, filter=anonymous)
    write(HERE / "image_folders.tar.gz", gzip.compress(packed.getvalue(), mtime=0))


def npy(array: Any, version: tuple[int, int] = (1, 0)) -> bytes:
    out = io.BytesIO()
    np.lib.format.write_array(out, array, version)
    return out.getvalue()


def write_arrays() -> None:
    x = (np.arange(3 * 5 * 6 * 3) * 7 % 256).astype("u1").reshape(3, 5, 6, 3)
    y = np.array([2, 0, 1], "u1")
    same_content = {
        "channels_first": (x.transpose(0, 3, 1, 2).copy(), y.reshape(3, 1)),
        "fortran_order": (np.asfortranarray(x), np.asfortranarray(np.eye(3, dtype="f4")[y])),
        "big_endian": (x.astype(">i2"), y.astype(">i8")),
        "fractions": (x.astype("f4") / 255, y.astype("f8")),
        "half_fractions": ((x / 255).astype("f2"), np.eye(3, dtype=bool)[y]),
        "whole_floats": (x.astype("f8"), y.astype("i4")),
    }
    (HERE / "arrays").mkdir(exist_ok=True)
    np.savez(HERE / "keras.npz", x_train=x, y_train=y, x_test=x[:2], y_test=y[:2])
    for index, (name, (images, labels)) in enumerate(same_content.items()):
        arrays = {"X_train": images, "y_train": labels, "X_test": images[:2], "y_test": labels[:2]}
        np.savez_compressed(HERE / "arrays" / f"{name}.npz", **arrays)
        write(SEEDS / "npy" / name, npy(images[:1], (1 + index % 3, 0)) + npy(labels[:1]))


def write_batches(python2: str) -> None:
    batch = {b"labels": [3, 9], b"data": (np.arange(2 * 3072) % 251).astype("u1").reshape(2, 3072)}
    pickles = {protocol: pickle.dumps(batch, protocol) for protocol in (3, 4, 5)}
    pickles[2] = subprocess.run([python2, "-c", PYTHON2_BATCH], stdout=subprocess.PIPE, check=True).stdout
    for protocol, content in pickles.items():
        write(HERE / "batches" / f"protocol_{protocol}.xz", lzma.compress(content))
    for protocol in (2, 5):
        write(SEEDS / "cifar" / f"protocol_{protocol}", pickles[protocol])
    write(SEEDS / "idx" / "two_images", struct.pack(">4I12x2I2B", 0x803, 2, 2, 3, 0x801, 2, 3, 9))


if __name__ == "__main__":
    write_images()
    write_image_folder(HERE / "formats", OTHER_FORMATS, [(7, 7)], None)
    write_arrays()
    write_batches(sys.argv[1])
