"""Trains the reference MLP on two replicas with JAX, each epoch as one compiled loop, and prints each epoch as JSON."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from lockstep_checks.datasets import MLP, read_training_split

GLOBAL_BATCH, WIDTHS, LEARNING_RATE = 2 * MLP.batch, (784, 128, 10), 0.01


def mean_loss(layers: Any, pixels: Any, labels: Any) -> Any:
    hidden = jax.nn.relu(pixels / 255 @ layers[0]["weight"] + layers[0]["bias"])
    log_chances = jax.nn.log_softmax(hidden @ layers[1]["weight"] + layers[1]["bias"])
    return -log_chances[jax.numpy.arange(len(labels)), labels].mean()


def train_epoch(layers: Any, data: Any, batches: Any) -> Any:
    def take_step(layers: Any, rows: Any) -> Any:
        own = jax.value_and_grad(mean_loss)(layers, data[0][rows], data[1][rows])
        loss, gradients = jax.lax.pmean(own, "devices")
        return jax.tree.map(lambda value, gradient: value - LEARNING_RATE * gradient, layers, gradients), loss

    return jax.lax.scan(take_step, layers, batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--devices", type=int, required=True, help="with 1, it takes both replicas' batches as one")
    parser.add_argument("--epochs", type=int, required=True)
    args = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", args.devices)
    mesh, on_all, by_column = (
        jax.make_mesh((args.devices,), ("devices",)),
        PartitionSpec(),
        PartitionSpec(None, "devices"),
    )
    sharded = jax.shard_map(
        train_epoch, mesh=mesh, in_specs=(on_all, on_all, by_column), out_specs=on_all, check_vma=False
    )
    compiled, random = jax.jit(sharded, donate_argnums=0), np.random.default_rng(0)

    def draw(inputs: int, *shape: int) -> Any:
        return np.float32(random.uniform(-(inputs**-0.5), inputs**-0.5, shape))

    pixels, labels = (np.frombuffer(part, np.uint8) for part in read_training_split(MLP, args.data))
    first = [{"weight": draw(n, n, m), "bias": draw(n, m)} for n, m in (WIDTHS[:2], WIDTHS[1:])]
    layers, data = jax.device_put(
        (first, (pixels.reshape(-1, WIDTHS[0]), np.int32(labels))), NamedSharding(mesh, on_all)
    )
    samples = len(labels) - len(labels) % GLOBAL_BATCH
    for _ in range(args.epochs):
        start = time.perf_counter()
        order = np.int32(random.permutation(len(labels))[:samples]).reshape(-1, GLOBAL_BATCH)
        layers, losses = compiled(layers, data, jax.device_put(order, NamedSharding(mesh, by_column)))
        loss, seconds = float(np.mean(losses)), time.perf_counter() - start
        print(json.dumps({"loss": loss, "seconds": seconds, "samples_per_second": samples / seconds}), flush=True)


if __name__ == "__main__":
    main()
