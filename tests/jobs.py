"""Starts jobs for tests, and reads what they leave. The Python package's tests use it too, so it needs no pytest.

A command is a list of words, or a text that is split as a shell would. Keywords in capitals are environment variables.
In a pattern, `.` matches the end of a line too.
"""

from __future__ import annotations  # The real Horovod runs on Python 3.9.

import contextlib
import hashlib
import os
import re
import secrets
import shlex
import socket
import subprocess
import time
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

__tracebackhide__ = True  # pytest points at the case's own line.

ROOT = Path(__file__).absolute().parents[1]  # Under Bazel, the test's runfiles.
PLUGINS = ["gloo", "mpi"]
if TYPE_CHECKING:
    Command = str | Sequence[str | Path]


class Job(subprocess.Popen[str]):
    """A started command. Both of its streams go to one pipe, or to the file `log`, which a long job needs."""

    started: list[Job] = []

    def __init__(self, command: Command, log: str | None = None, **variables: str) -> None:
        self.log = Path(log).absolute() if log else None
        with self.log.open("w") if self.log else contextlib.nullcontext(subprocess.PIPE) as out:
            super().__init__(
                shlex.split(command) if isinstance(command, str) else command,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=subprocess.STDOUT,
                env=os.environ | variables,
                errors="replace",
                start_new_session=True,
            )
        Job.started.append(self)

    def output(self) -> str:
        """What the log holds so far."""
        assert self.log, f"{self.args!r} has no log"
        return self.log.read_text(errors="replace")

    def ends_with(self, status: int | Container[int], pattern: str = "", timeout: float = 240) -> str:
        """Waits for the end, checks the status and the output, and returns the output."""
        try:
            piped = self.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired as late:
            said = self.output() if self.log else (late.output or b"").decode(errors="replace")
            raise AssertionError(f"{self.args!r} did not end in {timeout} s:\n{said}") from None
        output = self.output() if self.log else piped
        statuses = [status] if isinstance(status, int) else status
        assert self.returncode in statuses, f"{self.args!r} ended with {self.returncode}, not {status}:\n{output}"
        assert re.search(pattern, output, re.DOTALL), f"{self.args!r} did not say '{pattern}', but:\n{output}"
        return output

    def runs_until(self, condition: Callable[[], object], pause: float = 0.05) -> None:
        """Waits for the condition, and fails at once if the job ends first."""

        def holds() -> object:
            assert self.poll() is None, f"{self.args!r} ended too early, with {self.returncode}"
            return condition()

        await_true(holds, "what the case waits for", pause)

    def children(self) -> list[int]:
        return [int(pid) for pid in ends_with((0, 1), "", f"pgrep --parent {self.pid}").split()]

    def end(self) -> None:
        with self:
            self.kill()
        Job.started.remove(self)


def ends_with(status: int | Container[int], pattern: str, command: Command, **variables: Any) -> str:
    return Job(command, **variables).ends_with(status, pattern)


def succeeds(command: Command, **variables: str) -> str:
    return ends_with(0, "", command, **variables)


def says(pattern: str, command: Command, **variables: str) -> str:
    return ends_with(0, pattern, command, **variables)


def fails_with(pattern: str, command: Command, **variables: str) -> str:
    """The command ends by itself, with the status of an error and not that of a crash."""
    return ends_with((1, 2), pattern, command, **variables)


def await_true(condition: Callable[[], object], what: str, pause: float = 0.05) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"{what} never came"
        time.sleep(pause)


def await_file(path: Path, text: str = "") -> Path:
    await_true(lambda: path.exists() and path.stat().st_size and text.encode() in path.read_bytes(), str(path))
    return path


def free_port() -> int:
    """Below the ports that the kernel hands out, so that no connection takes it while a job restarts."""
    while True:
        with (
            contextlib.suppress(OSError),
            socket.create_server(("127.0.0.1", 20000 + secrets.randbelow(9000))) as probe,
        ):
            return int(probe.getsockname()[1])


def launch(processes: int, comm: str | None = None, flags: str = "") -> str:
    return f"lockstep launch --nproc-per-node={processes} {f'--comm={comm}' if comm else ''} {flags} --"


def read(*path: str | Path) -> str:
    return Path(*path).read_text()


def lines(*path: str | Path) -> list[str]:
    """The whole lines of a file that a job may still be writing, or may not have begun."""
    return read(*path).split("\n")[:-1] if Path(*path).exists() else []


def digest(run: str | Path) -> str:
    return hashlib.sha256(Path(run, "model.safetensors").read_bytes()).hexdigest()


def events(run: str | Path) -> str:
    """What changes.jsonl holds, as "died:2 joined:3", with the number of processes after each."""
    found = re.findall(r'"event":"(\w+)".*"processes":(\d+)', "\n".join(lines(run, "changes.jsonl")))
    return " ".join(f"{event}:{processes}" for event, processes in found)


def assert_same_bits(run: str | Path, reference: str | Path) -> None:
    steps, expected = (read(one, "steps.jsonl").splitlines() for one in (run, reference))
    assert len(steps) == len(expected) > 0, f"{run} has {len(steps)} steps, and {reference} {len(expected)}"
    for step, other in zip(steps, expected, strict=True):
        assert step == other, f"{run} has {step}, and {reference} {other}"
    assert digest(run) == digest(reference), f"{run} ends in other weights than {reference}"
