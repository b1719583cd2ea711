"""resnet50_4gpu ends in the same bits however four pretend V100s run it, and its step stays within its launches.

TEST_FLAGS replaces the flags by which it trains on small batches of the built-in sample.
"""

import os
import shutil
from pathlib import Path

import pytest

from jobs import ROOT, Job, free_port, succeeds

FLAGS = os.environ.get("TEST_FLAGS", "--dataset=fashion-mnist-sample --batch-size=4")
# A graph is recorded in the fourth step.
TRAIN = f"lockstep train {ROOT}/experiments/resnet50_4gpu.toml {FLAGS} --epochs=2 --steps-per-epoch=3 --no-eval"
TRAIN += " --keep-checkpoints=1 --timeout=300 --out=run"
PLACEMENTS = [f"--processes={processes}" for processes in (1, 2, 3)]
PLACEMENTS += ["--comm=gloo --processes=3", "--comm=mpi --strategy=horovod --processes=2"]
PLACEMENTS += ["--strategy=horovod", "--cuda-graph"]


def finish(*jobs):
    return "".join(job.ends_with(0, timeout=3600) for job in jobs)


@pytest.fixture(scope="module")
def four():
    """The run on four GPUs, and its output."""
    return Path("run").absolute(), finish(Job(TRAIN, LOCKSTEP_DOUBLE_COUNTS="1"))


def assert_same_as(four):
    succeeds(f"lockstep diff {four[0]} run")
    shutil.rmtree("run")


def test_a_step_on_four_gpus_stays_within_its_launches_and_waits(four):
    assert "4 processes (cuda) over nccl" in four[1]
    counts = [line for line in four[1].splitlines() if "step 3:" in line]
    assert len(counts) == 4
    for line in counts:
        assert int(line.split()[4]) <= 450
        assert any(f" 0 host waits in the step and {waits} before" in line for waits in (0, 1))


@pytest.mark.parametrize("flags", PLACEMENTS)
def test_any_placement_gives_the_same_bits(four, flags):
    finish(Job(f"{TRAIN} {flags}"))
    assert_same_as(four)


def test_two_nodes_give_the_same_bits(four):
    node = f"{TRAIN} --nnodes=2 --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={free_port()}"
    second = Job(f"{node} --node-rank=1", "second.log", NCCL_HOSTID="second", CUDA_VISIBLE_DEVICES="2,3")
    finish(Job(f"{node} --node-rank=0", CUDA_VISIBLE_DEVICES="0,1"), second)
    assert_same_as(four)


def test_a_resume_on_three_gpus_gives_the_same_bits(four):
    finish(Job(f"{TRAIN} --epochs=1"))
    finish(Job("lockstep train --resume=run --epochs=2 --processes=3"))
    assert_same_as(four)
