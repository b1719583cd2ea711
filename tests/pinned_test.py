"""Pinned digests, and runs that have the same bits on any CPU."""

import json
import os
from pathlib import Path

import pytest

from jobs import assert_same_bits, ends_with, read, says, succeeds

EXPERIMENT = """
model = "resnet18"
dataset = "fashion-mnist-sample"
device = "cpu"
stem = "cifar"
image_size = 12
replicas = 2
batch_size = 4
steps_per_epoch = 2
epochs = 2
dropout = 0.2
flip = true
crop_padding = 1
optimizer = "adamw"
clip_norm = 0.5
schedule = "step"
decay_every = 1
eval = false
"""
SMALL = "lockstep train small.toml --model=mlp --stem=imagenet --eval"


@pytest.fixture(autouse=True)
def experiment():
    Path("small.toml").write_text(EXPERIMENT)


def summary(run):
    return json.loads(read(run, "summary.json"))


def test_another_placement_and_libtorchs_plain_kernels_reproduce_the_digests():
    says("pinned the digests of steps 2, 3, 4", "lockstep train small.toml --pin --processes=2 --out=first")
    again = "lockstep train small.toml --processes=1 --threads=3 --out=again"
    says("reproduces the pinned digests of steps 2, 3, 4", again, ATEN_CPU_CAPABILITY="default")
    assert_same_bits("again", "first")
    assert summary("first")["weights_sha256"] in read("small.digests.json")


def test_a_run_says_why_the_digests_do_not_apply():
    succeeds(f"{SMALL} --pin")
    says("don't apply, as lr is 0.5, not 0.01", f"{SMALL} --lr=0.5")
    says("don't apply, as the precision is bf16", f"{SMALL} --precision=bf16")
    says("don't apply, as they are of steps 2, 3, 4", f"{SMALL} --max-steps=1")
    ends_with(2, "no other machine could reproduce this run", f"{SMALL} --reduction=native --pin")


def test_other_digests_fail_the_command_and_lose_nothing():
    succeeds(f"{SMALL} --pin --out=first")
    pins = Path("small.digests.json")
    pins.write_text(pins.read_text().replace(summary("first")["weights_sha256"], "0" * 64))
    ends_with(2, "does not reproduce its pinned digests: after step 4", f"{SMALL} --out=again")
    assert_same_bits("again", "first")
    succeeds(f"{SMALL} --pin")
    says("reproduces", SMALL)


def test_a_resume_remembers_a_digest_that_differed():
    succeeds(f"{SMALL} --pin --epochs=1 --out=first")
    pins = Path("small.digests.json")
    pins.write_text(pins.read_text().replace(summary("first")["weights_sha256"], "0" * 64))
    for epochs in (1, 2):
        again = f"{SMALL} --epochs={epochs} " + ("--out=again" if epochs == 1 else "--resume=again")
        ends_with(2, "does not reproduce its pinned digests: after step 2", again)


@pytest.mark.parametrize("text", ["", "[]", '{"pins": [{}]}', '{"pins": [' + "[" * 100_000])
def test_a_damaged_file_of_digests_is_refused(text):
    Path("small.digests.json").write_text(text)
    ends_with(2, "small.digests.json is damaged", SMALL)


def test_a_portable_run_takes_all_cores_and_resumes_and_verifies_on_others():
    succeeds(f"{SMALL} --processes=1 --out=whole")
    succeeds(f"{SMALL} --processes=1 --out=cut --epochs=1 --threads=1")
    output = succeeds("lockstep train --resume=cut --epochs=2 --threads=3", ATEN_CPU_CAPABILITY="default")
    assert "It may not end in the bits" not in output
    assert_same_bits("cut", "whole")
    assert summary("cut")["portable"] and summary("cut")["replayable"]
    assert 1 <= int(summary("whole")["environment"]["threads"]) <= len(os.sched_getaffinity(0))
    losses = [
        [json.loads(line)["test_loss"] for line in read(run, "metrics.jsonl").splitlines()] for run in ("cut", "whole")
    ]
    assert losses[0] == losses[1]
    says("final weights", "lockstep verify cut")


def test_any_other_run_keeps_to_one_thread():
    succeeds(f"{SMALL} --processes=1 --precision=bf16 --epochs=1 --out=run")
    assert not summary("run")["portable"] and summary("run")["environment"]["threads"] == "1"
    ends_with(2, "can't resume with threads = 2", "lockstep train --resume=run --epochs=2 --threads=2")
