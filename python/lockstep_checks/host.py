"""Starts the installed Lockstep on this host, and keeps what each command printed."""

import json
import os
import re
import shlex
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import _lockstep_build
from lockstep_checks import runs

# NCCL lets ranks share a GPU only if it takes them for different hosts.
AS_OWN_HOST = ["sh", "-c", 'NCCL_HOSTID=process-$$ NCCL_SOCKET_IFNAME=lo exec "$@"', "sh"]


class CheckError(Exception):
    """Lockstep ran, and gave a wrong result."""


class NotRun(Exception):
    """The check means nothing here."""


class Missed(Exception):
    """The result is right, but slower than its target."""


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def digest(self) -> str:
        summary = json.loads((self.folder / "summary.json").read_text())
        if not summary["replayable"]:
            raise CheckError(f"{self.folder} does not promise the same bits.")
        return summary["weights_sha256"]

    @property
    def losses(self) -> list[float]:
        return [step["loss"] for step in runs.json_lines((self.folder / "steps.jsonl").read_text())]


def require_same(expected: Run, *others: Run) -> str:
    for other in others:
        if (other.digest, other.losses) != (expected.digest, expected.losses):
            raise CheckError(f"the bits differ. See: lockstep diff {expected.folder} {other.folder}")
    return f"{1 + len(others)} runs, weights {expected.digest[:12]}"


def require_close(expected: Run, other: Run, tolerance: float) -> str:
    worst = max(abs(ours / theirs - 1) for ours, theirs in zip(other.losses, expected.losses, strict=True))
    if not worst <= tolerance:
        raise CheckError(f"losses differ by {worst:.1e}, over {tolerance:.0e}: {expected.folder} and {other.folder}")
    return f"losses within {worst:.1e}, of {tolerance:.0e} allowed"


@dataclass(frozen=True)
class Options:
    device: str
    minutes: float
    tiny: bool
    peers: bool
    compiler: str
    data: Path | None


class Host:
    def __init__(self, options: Options, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.build = _lockstep_build.find_build()
        self.lockstep = self.build / "bin/lockstep"
        self.variables = {"LD_LIBRARY_PATH": _lockstep_build.library_path(), "GLOO_SOCKET_IFNAME": "lo"}
        self.variables["OMP_NUM_THREADS"] = "1"
        self.log = scratch / "host.log"
        self.begin_group()
        self.description = self.run([self.lockstep, "doctor", "--comm=gloo"]).output
        found = re.findall(r"^gpu \d+ .*, sm_(\d+),", self.description, re.MULTILINE)
        if options.device == "cuda" and not found:
            raise runs.RunError("no GPU was found.\nCheck nvidia-smi, or run the checks with --device=cpu.")
        self.capabilities = [] if options.device == "cpu" else [int(sm) for sm in found]
        self.gpus = len(self.capabilities)
        self.device, self.plugin = ("cuda", "nccl") if self.gpus else ("cpu", "gloo")
        self.tiny = options.tiny or not self.gpus
        self._finished: dict[tuple[str, ...], Run] = {}
        self._runs = 0

    def begin_group(self) -> None:
        self._deadline = time.monotonic() + 60 * self.options.minutes

    def need_gpu(self, capability: int = 0) -> None:
        if not self.gpus:
            raise NotRun("it needs a GPU")
        if min(self.capabilities) < capability:
            raise NotRun(f"it needs sm_{capability}")

    def need_bf16(self) -> None:
        if self.gpus:
            self.need_gpu(capability=80)

    def run(self, command: runs.Command, **variables: str) -> runs.Finished:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise runs.RunError("the group's time is up. Raise --minutes, or choose --checks.")
        with self.log.open("a") as log:
            print("$", shlex.join(map(str, command)), file=log)
            try:
                finished = runs.run(command, self.variables | variables, left)
            except runs.RunError as error:
                print(error.output, file=log)
                raise
            print(finished.output, file=log)
        return finished

    def launch(self, processes: int, comm: str, *flags: str) -> list[object]:
        """The start of a command that runs a program on this many processes, on however few GPUs."""
        launcher = [self.lockstep, "launch", f"--nproc-per-node={processes}", f"--comm={comm}", *flags, "--"]
        return [*launcher, *(AS_OWN_HOST if comm == "nccl" and processes > self.gpus else [])]

    def python(self, module: str, *arguments: object) -> list[object]:
        return [sys.executable, "-m", f"lockstep_checks.{module}", *arguments, f"--device={self.device}"]

    def new_run(self) -> Run:
        self._runs += 1
        return Run(self.scratch / f"run-{self._runs}")

    def start(self, arguments: list[str], processes: int, comm: str, **variables: str) -> None:
        command = [self.lockstep, "train", *arguments, f"--processes={processes}", f"--comm={comm}"]
        shares_gpus = comm == "nccl" and processes > self.gpus
        self.run([*(self.launch(processes, comm) if shares_gpus else []), *command], **variables)

    def train_anew(self, recipe: list[str], processes: int = 1, comm: str = "", **variables: str) -> Run:
        """`recipe` is a pinned experiment's file, and flags. Of two equal flags, the later holds."""
        run, (file, *flags) = self.new_run(), recipe
        experiment = os.fspath(self.build / "share/lockstep/experiments" / file)
        arguments = [experiment, f"--device={self.device}", "--keep-checkpoints=1", *flags, f"--out={run.folder}"]
        self.start(arguments, processes, comm or self.plugin, **variables)
        return run

    def train(self, recipe: list[str], processes: int = 1, comm: str = "") -> Run:
        """As train_anew, but checks share a run that they both ask for."""
        key = (*recipe, str(processes), comm or self.plugin)
        if key not in self._finished:
            self._finished[key] = self.train_anew(recipe, processes, comm)
        return self._finished[key]
