"""The programs to check: a bundle's, started on this host's PyTorch wheel, or those that Bazel has built."""

import importlib.util
import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from tools.benchmark import runs

ROOT = Path(__file__).absolute().parents[2]
IN_BUNDLE = (ROOT / "torch-version").exists()
LOCKSTEP = ROOT / ("bin/lockstep" if IN_BUNDLE else "tools/lockstep")
CONFORMANCE = ROOT / ("bin" if IN_BUNDLE else "comm_plugins/conformance") / "lockstep-conformance"
# So that one command that hangs leaves time for other checks.
SHARE_OF_TIME_FOR_A_COMMAND = 1 / 3
# NCCL lets ranks share a GPU only if it takes them for different hosts.
AS_OWN_HOST = 'NCCL_HOSTID=rank-$LOCKSTEP_RANK NCCL_SOCKET_IFNAME=lo exec "$@"'


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def digest(self) -> str:
        return json.loads((self.folder / "summary.json").read_text())["weights_sha256"]

    @property
    def losses(self) -> list[float]:
        return [step["loss"] for step in runs.json_lines((self.folder / "steps.jsonl").read_text())]


def find_wheel() -> Path:
    """The folder that holds `torch` and `nvidia`."""
    wanted = (ROOT / "torch-version").read_text().strip()
    way_out = f"Run `pip install torch=={wanted.split('+')[0]}`, or set PYTHON to a Python that has it."
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise runs.RunError(f"this Python has no PyTorch.\n{way_out}")
    torch = Path(spec.origin).resolve().parent
    found = re.findall(r"__version__ = '(.*)'", (torch / "version.py").read_text())[0]
    if found != wanted:
        raise runs.RunError(f"the bundle was built for PyTorch {wanted}, and this Python has {found}.\n{way_out}")
    return torch.parent


class Host:
    def __init__(self, device: str, scratch: Path, minutes: float) -> None:
        self.device, self.scratch = device, scratch
        self.deadline = time.monotonic() + 60 * minutes
        self.plugin = "nccl" if device == "cuda" else "gloo"
        self.seconds_for_a_command = 60 * minutes * SHARE_OF_TIME_FOR_A_COMMAND
        self.wheel = find_wheel() if IN_BUNDLE else None
        folders = [self.wheel / "torch/lib", *sorted(self.wheel.glob("nvidia/*/lib"))] if self.wheel else []
        # A container may name the driver's folder there.
        search_path = [*map(str, folders), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
        self.variables = {"LD_LIBRARY_PATH": ":".join(search_path), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        self.description = self.run([LOCKSTEP, "doctor", "--comm=gloo"]).output
        self.capabilities = [int(sm) for sm in re.findall(r"^gpu \d+ .*, sm_(\d+),", self.description, re.MULTILINE)]
        if device == "cuda" and not self.capabilities:
            raise runs.RunError("no GPU was found.\nCheck nvidia-smi, or try the script itself with --device=cpu.")
        self.gpus = len(self.capabilities) if device == "cuda" else 0
        self.finished: dict[tuple[str, ...], Run] = {}
        self.started = 0

    def run(self, command: runs.Command, **variables: str) -> runs.Finished:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise runs.RunError("the time is up. Raise --minutes, or choose --checks.")
        return runs.run(command, self.variables | variables, min(left, self.seconds_for_a_command))

    def plugin_file(self) -> Path:
        folder = "lib/lockstep" if IN_BUNDLE else f"comm_plugins/{self.plugin}"
        return ROOT / folder / f"liblockstep_{self.plugin}.so"

    def start(self, arguments: list[str], processes: int, comm: str, **variables: str) -> None:
        command = [LOCKSTEP, "train", *arguments, f"--processes={processes}", f"--comm={comm}"]
        if comm == "nccl" and processes > self.gpus:
            launcher = [LOCKSTEP, "launch", f"--nproc-per-node={processes}", "--"]
            command = [*launcher, "sh", "-c", AS_OWN_HOST, "sh", *command]
        self.run(command, **variables)

    def train_anew(self, recipe: list[str], processes: int = 1, comm: str = "", **variables: str) -> Run:
        """`recipe` is a pinned experiment's file, and flags. Of two equal flags, the later holds."""
        self.started += 1
        run = Run(self.scratch / f"run-{self.started}")
        file, *flags = recipe
        arguments = [str(ROOT / "experiments" / file), f"--device={self.device}", "--keep-checkpoints=1", *flags]
        self.start([*arguments, f"--out={run.folder}"], processes, comm or self.plugin, **variables)
        return run

    def train(self, recipe: list[str], processes: int = 1, comm: str = "") -> Run:
        """As train_anew, but checks share a run that they both ask for."""
        key = (*recipe, str(processes), comm or self.plugin)
        if key not in self.finished:
            self.finished[key] = self.train_anew(recipe, processes, comm)
        return self.finished[key]
