"""Counts the steps of a run whose last worker is killed again and again."""

import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from lockstep_checks import runs


def _steps_in(out: Path) -> int:
    log = out / "steps.jsonl"
    return log.read_bytes().count(b"\n") if log.exists() else 0


def _kill_last_worker(launcher: int) -> None:
    for child in reversed(Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()):
        if b"\0LOCKSTEP_RANK=1\0" in b"\0" + Path(f"/proc/{child}/environ").read_bytes():
            return os.kill(int(child), signal.SIGKILL)
    raise runs.RunError("the last worker had not been replaced by the time of the next kill.")


def steps_per_second(command: runs.Command, out: Path, periods: int, period: float, kills: bool) -> float:
    """From the second step on, with a kill in the middle of each period. The run has two workers."""
    with tempfile.TemporaryFile("w+") as log:
        launcher = subprocess.Popen([*map(str, command), f"--out={out}"], stdout=log, stderr=log)
        try:
            while (first := _steps_in(out)) < 2 and launcher.poll() is None:
                time.sleep(0.01)
            for _ in range(periods):
                time.sleep(period / 2)
                if launcher.poll() is not None:
                    log.seek(0)
                    raise runs.RunError(f"a run ended with status {launcher.returncode}:\n{log.read()[-3000:]}")
                if kills:
                    _kill_last_worker(launcher.pid)
                time.sleep(period / 2)
            return (_steps_in(out) - first) / (periods * period)
        finally:
            launcher.terminate()
            launcher.wait()
