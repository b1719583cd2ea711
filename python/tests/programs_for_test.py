"""Starts a test file's own functions as the ranks of a job."""

import ast
import json
import os
import signal
import sys
import tempfile
import unittest
from pathlib import Path

sys.path.append(str(Path(__file__).absolute().parents[2] / "tests"))

import jobs  # noqa: E402
from jobs import digest, free_port  # noqa: E402, F401

_START_UP = str(Path(__file__).absolute().with_name("start_up"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), _START_UP]))


def program(function, **options):
    """A command that calls `function` of the running test file."""
    return [sys.executable, os.path.abspath(sys.argv[0]), "call", function.__name__, repr(options)]


def launch(processes, comm="gloo"):
    return jobs.launch(processes, comm).split()


def torchrun(processes):
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", *meeting, f"--nproc-per-node={processes}", "--no-python"]


def records(*path):
    return [json.loads(line) for line in jobs.read(*path).splitlines()]


def say(line):
    """In one write, as the ranks share the stream."""
    os.write(1, f"{line}\n".encode())


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR")))

    def start(self, command, **variables):
        process = jobs.Job(command, **variables)
        self.addCleanup(process.end)
        return process

    def finish(self, process):
        return process.communicate(timeout=600)[0], process.returncode

    def succeeds(self, command, **variables):
        return self.start(command, **variables).ends_with(0, timeout=600)

    def fails_with(self, pattern, command, **variables):
        process = self.start(command, **variables)
        output = process.ends_with(range(-signal.NSIG, 256), pattern, timeout=600)
        self.assertNotEqual(process.returncode, 0, output)
        return output

    def await_file(self, path, text=""):
        return jobs.await_file(path, text)


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits "ignore".
    if sys.argv[1:2] == ["call"]:
        getattr(sys.modules["__main__"], sys.argv[2])(**ast.literal_eval(sys.argv[3]))
    else:
        unittest.main(verbosity=2)
