"""Measures Lockstep beside PyTorch DDP, Horovod and JAX on the CPU, and prints Markdown tables.

Contenders run in turn, round after round, and figures are medians. A run's first epoch is its warm-up, and does not
count towards samples/s. Spread is the range over the median. A ratio is the median over the rounds, with its range.
Peak memory is that of the largest process.
"""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

from lockstep_checks import runs
from lockstep_checks.datasets import RECIPES
from tools.benchmark.contenders import Contenders
from tools.benchmark.parts import PARTS, Parts


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is no whole number from 1 up")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/bazel run //tools/benchmark --",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:8} {part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    data = os.environ.get("LOCKSTEP_DATA") or Path(os.environ["LOCKSTEP_CACHE"], "data")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help="[all]")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES, help="[all]")
    parser.add_argument("--peers", default="", metavar="PATTERN", help="only those whose names match [all]")
    parser.add_argument("--repeats", type=positive, default=5, help="rounds; fewer of long runs, more of short [5]")
    parser.add_argument("--mlp-steps", type=positive, default=900, help="in an epoch [900]")
    parser.add_argument("--resnet-steps", type=positive, default=2, help="in an epoch [2]")
    parser.add_argument("--data-dir", type=Path, default=data, help="[LOCKSTEP_DATA, else the cache]")
    return parser.parse_args()


def describe_machine() -> str:
    cpu = dict(re.findall(r"^(.*?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    features = [name for name in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if name in cpu["flags"].split()]
    model = f"{cpu['model name']} (family {cpu['cpu family']}, model {cpu['model']}; {' '.join(features)})"
    return f"{model}, {len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.1f} at the start"


def main() -> None:
    typed_in = Path(os.environ.pop("BUILD_WORKING_DIRECTORY"))
    args = parse_arguments()
    print(f"{describe_machine()}.", flush=True)
    with tempfile.TemporaryDirectory(prefix="lockstep-benchmark-") as scratch:
        contenders = Contenders(typed_in / args.data_dir, Path(scratch))
        steps = {"mlp": args.mlp_steps, "resnet50": args.resnet_steps, "resnet18": args.resnet_steps}
        parts = Parts(contenders, [RECIPES[name] for name in args.recipes], args.repeats, steps, args.peers)
        verdicts = [verdict for name, part in PARTS.items() if name in args.parts for verdict in part(parts)]
    if verdicts:
        rows = [[one.what, one.measured, one.target, "met" if one.met else "MISSED"] for one in verdicts]
        runs.print_table([["", "measured", "target", "result"], *rows], right_aligned=[1])


if __name__ == "__main__":
    try:
        main()
    except runs.RunError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
