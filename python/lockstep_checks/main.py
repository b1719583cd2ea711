"""Checks Lockstep on this host's GPUs, or else on its CPU, and prints a table. It exits with 1 if a check failed."""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from lockstep_checks import command_checks as command
from lockstep_checks import python_checks as python
from lockstep_checks import runs
from lockstep_checks import speed_checks as speed
from lockstep_checks.host import CheckError, Host, Missed, NotRun, Options

Check = Callable[[Host], str]

# In the order they run. What a short loan of a GPU can least do without comes first.
GROUPS: dict[str, list[Check]] = {
    "basics": [command.doctor, command.losses_nccl, command.repeat, command.placement, command.libraries],
    "python": [python.gpt2, python.gpt2_bf16, python.ddp_script],
    "failures": [python.elastic, command.resume],
    "speed": [speed.speed_gpt2, speed.speed_resnet50, speed.speed_mlp],
    "compiled": [python.compiled_gpt2],
    "graphs": [command.graph, command.graph_fp16],
    "compiled-bf16": [python.compiled_gpt2_bf16],
    "plugins": [command.conformance, command.losses_gloo, command.losses_native, command.sync_batchnorm],
    "resnets": [command.losses_resnet, command.four_ranks, command.resnet50],
    "precisions": [command.fp16, command.tf32, command.bf16, command.compression],
    "compiled-peers": [speed.compiled_mlp, speed.compiled_resnet50],
}


def name_of(check: Check) -> str:
    return check.__name__.replace("_", "-")


def parse_arguments(arguments: list[str]) -> argparse.Namespace:
    listing = "\n".join(
        f"{group}:\n" + "\n".join(f"  {name_of(check):19} {check.__doc__}" for check in checks)
        for group, checks in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        prog="lockstep doctor --full",
        description=__doc__,
        epilog=f"The groups and their checks:\n\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = [*GROUPS, *(name_of(check) for checks in GROUPS.values() for check in checks)]
    parser.add_argument(
        "--checks", nargs="+", choices=names, default=names, metavar="NAME", help="groups or checks [all]"
    )
    parser.add_argument(
        "--device", choices=["auto", "cuda", "cpu"], default="auto", help="cpu: tiny runs, Gloo for NCCL [auto]"
    )
    parser.add_argument("--tiny", action="store_true", help="a few steps of small batches, as on the CPU")
    parser.add_argument("--no-peers", action="store_true", help="time Lockstep without DDP beside it")
    parser.add_argument("--compiler", default="inductor", help="the back end of torch.compile [inductor]")
    parser.add_argument("--data-dir", type=Path, help="MNIST and CIFAR-10, unpacked, for the pinned recipes [noise]")
    parser.add_argument("--minutes", type=float, default=5, help="a group's checks fail once this time is up [5]")
    parser.add_argument("--out", type=Path, help="where a failure's evidence is kept [the temporary folder]")
    return parser.parse_args(arguments)


def run_check(check: Check, host: Host) -> tuple[str, str]:
    """The result, and what was found."""
    host.log = host.scratch / f"{name_of(check)}.log"
    try:
        return "ok", check(host)
    except NotRun as reason:
        return "not run", str(reason)
    except Missed as figures:
        return "missed", str(figures)
    except (CheckError, runs.RunError, OSError) as error:
        return "FAILED", f"{error}\nAll that its commands printed is in {host.log}."


def run_groups(host: Host, chosen: list[str], rows: list[list[str]]) -> None:
    for group, checks in GROUPS.items():
        host.begin_group()
        for check in (check for check in checks if group in chosen or name_of(check) in chosen):
            start = time.monotonic()
            result, found = run_check(check, host)
            print(f"{result:7} {group}/{name_of(check)}: {found}", flush=True)
            rows.append([group, name_of(check), result, f"{time.monotonic() - start:.0f}", found.splitlines()[0]])


def main(arguments: list[str]) -> None:
    args = parse_arguments(arguments)
    data = args.data_dir and args.data_dir.resolve()
    options = Options(args.device, args.minutes, args.tiny, not args.no_peers, args.compiler, data)
    rows: list[list[str]] = []
    try:
        if args.out:
            args.out.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix="lockstep-checks-", dir=args.out)).resolve()
    except OSError as error:
        sys.exit(f"error: can't make a folder for the runs: {error}")
    try:
        host = Host(options, scratch)
        print(host.description, flush=True)
        run_groups(host, args.checks, rows)
        print(f"\nFor a bug report:\n\n```\n{host.description}```")
        runs.print_table([["group", f"check on {host.device}", "result", "seconds", "found"], *rows], right_aligned=[3])
    except (ImportError, runs.RunError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if failed := any(row[2] == "FAILED" for row in rows):
            print(f"\nA check failed. The runs and logs are kept in {scratch}.", file=sys.stderr)
        else:
            shutil.rmtree(scratch)
    sys.exit(int(failed))
