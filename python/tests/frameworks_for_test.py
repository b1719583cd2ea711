"""What the tests of the frameworks' adapters share."""

import json
import os
import signal

import torch
from safetensors.torch import load_file

from programs_for_test import Case, digest, records

os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
os.environ.setdefault("HF_HOME", os.path.join(os.environ.get("TEST_TMPDIR", "/tmp"), "huggingface"))


def die_once(step, at):
    """Kills the last rank, unless its launcher has restarted it."""
    is_last = int(os.environ.get("RANK", 0)) + 1 == int(os.environ.get("WORLD_SIZE", 1))
    if step == at and is_last and os.environ.get("LOCKSTEP_RESTARTS", "0") == "0":
        os.kill(os.getpid(), signal.SIGKILL)


def result(folder):
    return json.loads((folder / "result.json").read_text())


class FrameworkCase(Case):
    def assert_same(self, one, other):
        """Takes two folders, each with the run folder `lockstep` and the program's result.json."""
        self.assertEqual(records(one / "lockstep/steps.jsonl"), records(other / "lockstep/steps.jsonl"))
        self.assertEqual(digest(one / "lockstep"), digest(other / "lockstep"))
        self.assertEqual(result(one), result(other))
        self.assertTrue(json.loads((other / "lockstep/summary.json").read_text())["replayable"])

    def assert_close(self, ours, stock):
        """`stock` has the weights of the stock framework in stock.safetensors."""
        weights = load_file(ours / "lockstep/model.safetensors")
        expected = load_file(stock / "stock.safetensors")
        torch.testing.assert_close({name: weights[name] for name in expected}, expected, rtol=0, atol=1e-5)
