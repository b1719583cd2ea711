"""Starts a test file's own functions as the ranks of a job."""

import ast
import hashlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def program(function, **options):
    """A command that calls `function` of the running test file."""
    return [sys.executable, os.path.abspath(sys.argv[0]), "call", function.__name__, repr(options)]


def launch(processes, comm="gloo"):
    return ["lockstep", "launch", f"--nproc-per-node={processes}", f"--comm={comm}", "--"]


def torchrun(processes):
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", *meeting, f"--nproc-per-node={processes}", "--no-python"]


def say(line):
    """In one write, as the ranks share the stream."""
    os.write(1, f"{line}\n".encode())


def digest(run):
    return hashlib.sha256(Path(run, "model.safetensors").read_bytes()).hexdigest()


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir=os.environ.get("TEST_TMPDIR")))

    def start(self, command, **variables):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(command, env=os.environ | variables, text=True, start_new_session=True, **streams)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def finish(self, process):
        return process.communicate(timeout=600)[0], process.returncode

    def succeeds(self, command, **variables):
        output, status = self.finish(self.start(command, **variables))
        self.assertEqual(status, 0, output)
        return output

    def fails_with(self, pattern, command, **variables):
        output, status = self.finish(self.start(command, **variables))
        self.assertNotEqual(status, 0, output)
        self.assertRegex(output, f"(?s){pattern}")
        return output

    def await_file(self, path, text=""):
        deadline = time.monotonic() + 120
        while not (path.exists() and path.stat().st_size and text in path.read_text()):
            self.assertLess(time.monotonic(), deadline, f"{path} never came")
            time.sleep(0.05)
        return path


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits "ignore".
    if sys.argv[1:2] == ["call"]:
        getattr(sys.modules["__main__"], sys.argv[2])(**ast.literal_eval(sys.argv[3]))
    else:
        unittest.main(verbosity=2)
