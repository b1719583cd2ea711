"""Checks Lockstep on this host's GPUs, and prints a table. The exit status is 1 if a check failed."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tools.benchmark import runs
from tools.gpu import checks
from tools.gpu.host import ROOT, Host


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="accept",
        description=__doc__,
        epilog="checks:\n" + "\n".join(f"  {name:15} {check.__doc__}" for name, check in checks.ALL.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--checks", nargs="+", choices=checks.ALL, default=checks.ALL, metavar="CHECK", help="[all]")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu: tiny runs, Gloo for NCCL [cuda]"
    )
    parser.add_argument("--tiny", action="store_true", help="a few steps of small batches, as on the CPU")
    parser.add_argument("--no-peers", action="store_true", help="time Lockstep alone, with no need of PyTorch")
    parser.add_argument("--data-dir", type=Path, help="MNIST and CIFAR-10, unpacked, for the pinned recipes [noise]")
    parser.add_argument("--minutes", type=float, default=9.5, help="checks fail once this time is up [9.5]")
    return parser.parse_args()


def run_check(name: str, suite: checks.Checks) -> list[str]:
    start = time.monotonic()
    try:
        result, found = "ok", checks.ALL[name](suite)
    except checks.NotRun as reason:
        result, found = "not run", str(reason)
    except (checks.CheckError, runs.RunError) as error:
        result, found = "FAILED", str(error)
    print(f"{result:7} {name}: {found}", flush=True)
    return [name, result, f"{time.monotonic() - start:.0f}", found.splitlines()[0]]


def accept(args: argparse.Namespace, scratch: Path) -> bool:
    data = args.data_dir and args.data_dir.resolve()
    os.chdir(ROOT)  # The peer's Python looks for modules in the current folder first.
    host = Host(args.device, scratch, args.minutes)
    print(host.description, flush=True)
    suite = checks.Checks(host, data, tiny=args.tiny or not host.gpus, peers=not args.no_peers)
    rows = [run_check(name, suite) for name in checks.ALL if name in args.checks]
    print(f"\nFor a bug report:\n\n```\n{host.description}```")
    runs.print_table([[f"on {args.device}", "result", "seconds", "found"], *rows], right_aligned=[2])
    return all(row[1] != "FAILED" for row in rows)


def main() -> None:
    args = parse_arguments()
    scratch, passed = Path(tempfile.mkdtemp(prefix="lockstep-acceptance-")), True
    try:
        passed = accept(args, scratch)
    except runs.RunError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if passed:
            shutil.rmtree(scratch)
    if not passed:
        sys.exit(f"\nA check failed. The runs are kept in {scratch}.")


if __name__ == "__main__":
    main()
