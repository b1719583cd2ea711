"""Run gives the weighted mean, and the same bits on any placement and across a stop. TEST_DEVICE is cpu or cuda."""

import itertools
import os
import re
import signal
from pathlib import Path

import pytest

from jobs import PLUGINS, assert_same_bits, ends_with, launch, read, says, succeeds

DEVICE = os.environ["TEST_DEVICE"]
COMMS = ["nccl", *PLUGINS] if DEVICE == "cuda" else PLUGINS
PLACEMENTS = [(*pair, 2 + i % 3) for i, pair in enumerate(itertools.product(COMMS, ["ddp", "horovod"]))]


def on(processes, arguments, comm=COMMS[0]):
    return f"{launch(processes, comm)} run_worker {arguments} device={DEVICE}"


def assert_same(run, reference):
    says("same bits", f"lockstep diff {reference} {run}")
    assert_same_bits(run, reference)


@pytest.fixture(scope="module")
def first():
    succeeds(on(1, "train first"))
    return Path("first").absolute()


@pytest.mark.parametrize("comm, strategy, processes", [(COMMS[0], "ddp", 1), (COMMS[-1], "horovod", 3)])
def test_the_gradient_is_the_weighted_mean(comm, strategy, processes):
    says(f"rank {processes - 1} of {processes} matches", on(processes, f"match run strategy={strategy}", comm))


@pytest.mark.parametrize("comm, strategy, processes", PLACEMENTS)
def test_any_placement_gives_the_same_bits_and_all_ranks_the_same_buffers(first, comm, strategy, processes):
    buffers = re.findall(r"rank \d ends with (\S+)", succeeds(on(processes, f"train run strategy={strategy}", comm)))
    assert len(buffers) == processes and len(set(buffers)) == 1
    assert_same("run", first)


def test_sharding_changes_no_bit_across_resumes(first):
    succeeds(on(3, "train run epochs=1 shard=parameters update=run"))
    says("after step 3", on(2, "train run epochs=2 shard=optimizer update=run", COMMS[-1]))
    says("after step 6", on(2, "train run shard=parameters update=run strategy=horovod"))
    assert_same("run", first)


def test_two_parameters_in_one_memory_are_not_sharded():
    aliased = on(1, "train run shard=optimizer update=run alias=yes")
    ends_with(range(-signal.NSIG, 256), "rare and never share memory", aliased)


def test_a_sharded_optimizer_refuses_its_own_step():
    ends_with(range(-signal.NSIG, 256), r"Call run.Update\(optimizer\)", on(2, "train run shard=optimizer"))
    assert '"status": "failed"' in read("run/summary.json")


def test_tidy_stops_change_no_bit(first):
    for command in on(3, "train run stop=1 strategy=horovod"), on(2, "train run stop=4", COMMS[-1]):
        assert "error:" not in ends_with(128 + signal.SIGTERM, "", command)
        assert '"status": "interrupted"' in read("run/summary.json")
    says("resuming .* after step [5-7]", on(4, "train run strategy=horovod"))
    assert_same("run", first)


@pytest.mark.parametrize("optimizer", ["adagrad", "rmsprop", "lbfgs"])
def test_an_optimizers_state_comes_back(optimizer):
    succeeds(on(1, f"train whole optimizer={optimizer}"))
    succeeds(on(2, f"train run optimizer={optimizer} epochs=1"))
    says("after step 3", on(1, f"train run optimizer={optimizer}"))
    assert_same("run", "whole")
