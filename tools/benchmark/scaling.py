#!/usr/bin/env python3
"""Models, from one replica's measured step and a link's measured speed, how a run would scale. It measures nothing.

Each device runs one replica. Backward is two thirds of a step, and fills the buckets evenly. A bucket is sent once it
is full and the link is free: within its node, and then between the nodes. Sending takes no time from computing, no
device is slower than another, and the network is never congested.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path

BUCKET_BYTES = 25 * 2**20
BACKWARD_SHARE = 2 / 3


@dataclass(frozen=True)
class Link:
    gbit: float
    latency_us: float

    def seconds(self, members: int, bucket_bytes: float) -> float:
        """For an all-to-all and an all-gather, which each take a message to every other member."""
        return 2 * (members - 1) * (bucket_bytes / members * 8e-9 / self.gbit + self.latency_us * 1e-6)


def efficiency(step: float, gradient_bytes: int, devices: int, per_node: int, inside: Link, between: Link) -> float:
    buckets = math.ceil(gradient_bytes / BUCKET_BYTES)
    size, nodes = gradient_bytes / buckets, math.ceil(devices / per_node)
    send = inside.seconds(min(devices, per_node), size) + between.seconds(nodes, size)
    fill = BACKWARD_SHARE * step / buckets
    return step / (step + send + (buckets - 1) * max(0.0, send - fill))


def measured_step(run: Path) -> float:
    if len(json.loads((run / "summary.json").read_text())["hosts"]) > 1:
        raise ValueError("it ran on several processes")
    if "replicas = 1" not in (run / "config.toml").read_text().splitlines():
        raise ValueError("it has several replicas")
    timed = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()[1:]]
    if not timed:
        raise ValueError("it has no epoch after the first, which is the warm-up")
    return float(sum(epoch["seconds"] for epoch in timed) / sum(epoch["steps"] for epoch in timed))


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"'{text}' is no number above 0")
    return float(text)


def count(text: str) -> int:
    return int(positive(str(int(text))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="the folder of a run with --replicas=1, of two epochs or more")
    parser.add_argument("--gbit", type=positive, nargs="+", required=True, help="of a node's link; a row for each")
    parser.add_argument("--latency-us", type=positive, default=50, help="of a message between nodes [50]")
    parser.add_argument("--devices", type=count, nargs="+", default=[4, 8, 16, 32, 64, 128, 256], help="[4 to 256]")
    parser.add_argument("--per-node", type=count, default=4, help="devices [4]")
    parser.add_argument("--node-gbit", type=positive, default=80, help="between a node's devices [80]")
    parser.add_argument("--step-ms", type=positive, help="assume this step in place of the run's")
    args = parser.parse_args()
    try:
        step = args.step_ms / 1000 if args.step_ms else measured_step(args.run)
        gradient_bytes = (args.run / "model.safetensors").stat().st_size
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"error: {args.run} gives no step of one replica: {error}.")
    print(f"Modelled efficiency, for a step of {step * 1000:.4g} ms and {gradient_bytes / 1e6:.1f} MB of gradients:\n")
    print("| Gbit/s | " + " | ".join(f"{devices} devices" for devices in args.devices) + " |")
    print("|---:" * (1 + len(args.devices)) + "|")
    for gbit in args.gbit:
        links = Link(args.node_gbit, latency_us=0), Link(gbit, args.latency_us)
        shares = [efficiency(step, gradient_bytes, devices, args.per_node, *links) for devices in args.devices]
        print(f"| {gbit:g} | " + " | ".join(f"{share:.0%}" for share in shares) + " |")


if __name__ == "__main__":
    main()
