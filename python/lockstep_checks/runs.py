"""Runs a command, and reads what it measured."""

import contextlib
import json
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Command = Sequence[object]


class RunError(Exception):
    """A command failed, or what it needs is missing."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output  # All that the command printed.


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    peak_mib: float  # The resident memory of its largest process.


def end_session(process: "subprocess.Popen[bytes]", how: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, how)


def run(command: Command, variables: Mapping[str, str] | None = None, limit: float = 3600) -> Finished:
    words = [str(word) for word in command]
    environment = os.environ | dict(variables or {})
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            words, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        # A launcher passes SIGTERM on to its workers, which may have sessions of their own.
        timers = [
            threading.Timer(limit, end_session, (process, signal.SIGTERM)),
            threading.Timer(limit + 5, end_session, (process, signal.SIGKILL)),
        ]
        try:
            for timer in timers:
                timer.start()
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            for timer in timers:
                timer.cancel()
            end_session(process, signal.SIGTERM)
        log.seek(0)
        output = log.read()
    if process.returncode != 0:
        why = f"took over {limit:.0f} s" if seconds >= limit else f"exited with status {process.returncode}"
        raise RunError(f"a command {why}:\n{shlex.join(words)}\n{output[-3000:]}", output)
    return Finished(output, seconds, usage.ru_maxrss / 1024)


def json_lines(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.splitlines() if line.startswith('{"')]


def samples_per_second(epochs: Sequence[Mapping[str, Any]]) -> float:
    """Over all epochs but the first, which is the warm-up."""
    timed = epochs[1:]
    return sum(epoch["samples_per_second"] * epoch["seconds"] for epoch in timed) / sum(e["seconds"] for e in timed)


def read_epochs(run_folder: Path) -> list[dict[str, Any]]:
    return json_lines((run_folder / "metrics.jsonl").read_text())


def torchrun(python: object, processes: int) -> list[object]:
    """The start of a command that runs a module on loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    meeting = ["--master-addr=127.0.0.1", f"--master-port={port}"]
    return [python, "-m", "torch.distributed.run", *meeting, f"--nproc-per-node={processes}"]


def print_table(rows: Sequence[Sequence[str]], right_aligned: Sequence[int] = ()) -> None:
    """Prints Markdown that also reads well on a terminal. The first row is the heading."""
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + (":" if i in right_aligned else "-") for i, width in enumerate(widths)]
    print()
    for row in [rows[0], rule, *rows[1:]]:
        cells = [cell.rjust(widths[i]) if i in right_aligned else cell.ljust(widths[i]) for i, cell in enumerate(row)]
        print("| " + " | ".join(cells) + " |", flush=True)
