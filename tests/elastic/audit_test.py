"""--audit, against a model that computes wrongly on one rank and a plugin that flips a bit.

On the CPU, a worker's first forward pass is the trial of whether its model is portable.
"""

import os
import socket
from pathlib import Path

import pytest

from jobs import ROOT, assert_same_bits, events, fails_with, launch, says, succeeds

TRAIN = f"restless train {ROOT}/tests/elastic/restless.toml --out=run"
# With five ranks each computes one replica, and in an audited step two.
FIVE = f"{TRAIN} --processes=5 --comm=gloo --strategy=horovod --checkpoint-every=1"
PAIR = f"{TRAIN} --processes=2 --audit=1"
FLIPPING = f"--comm={ROOT}/tests/libflipping.so"
HOST = socket.gethostname()


@pytest.fixture(scope="module")
def plain():
    for strategy in ["ddp", "horovod"]:
        succeeds(f"{TRAIN} --processes=1 --strategy={strategy} --out={strategy}")
    succeeds("run_worker train own")
    return Path.cwd()


@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize("strategy", ["ddp", "horovod"])
def test_audits_change_no_bit(plain, strategy, processes):
    succeeds(f"{TRAIN} --processes={processes} --strategy={strategy} --audit=0.3")
    assert_same_bits("run", plain / strategy)


def test_audits_change_no_bit_of_accumulated_and_compressed_gradients():
    succeeds(f"{TRAIN} --processes=1 --accumulate=2 --compression=fp16 --out=plain")
    succeeds(f"{PAIR} --accumulate=2 --compression=fp16")
    assert_same_bits("run", "plain")


def test_a_wrong_rank_stops_the_run_at_its_last_good_step():
    message = f"rank 2 on {HOST} with cpu .* computed replica 2 of step 7 wrongly"
    fails_with(message, f"{FIVE} --audit=1 --max-restarts=1", TEST_FAULTS="wrong:2:14")
    assert max(os.listdir("run/checkpoints")) == "step-000000000006.safetensors"
    says("verified: steps 1 to 6", "restless verify run --processes=1")


def test_a_resume_redoes_the_steps_since_the_last_audit(plain):
    message = "rank 2 .* of step 11 wrongly.*steps from 2 on may be wrong"
    fails_with(message, f"{FIVE} --audit=0.1", TEST_FAULTS="wrong:2:8")
    says("resuming run after step 1[^0-9]", "restless train --resume=run --processes=1")
    assert_same_bits("run", plain / "horovod")


def test_an_elastic_run_redoes_the_steps_since_the_last_audit(plain):
    message = "rank 2 .*steps from 2 on may be wrong.*restarting.*after step 1[^0-9].*finished"
    says(message, f"{FIVE} --audit=0.1 --elastic", TEST_FAULTS="wrong:2:8")
    assert_same_bits("run", plain / "horovod")


@pytest.mark.parametrize("rank, event", [(0, "restarted:4"), (3, "expelled:4")])
def test_an_elastic_run_drops_the_wrong_rank(plain, rank, event):
    message = f"rank {rank} on {HOST} computed replica . of step 7 wrongly with cpu"
    says(message, f"{FIVE} --audit=1 --elastic", TEST_FAULTS=f"wrong:{rank}:14")
    assert_same_bits("run", plain / "horovod")
    assert events("run") == event


def test_two_ranks_can_tell_who_made_a_passing_fault():
    fails_with("found that rank 1 on .* of step 2 wrongly", PAIR, TEST_FAULTS="wrong-once:1:9")


def test_two_ranks_cannot_tell_who_has_a_lasting_fault():
    fails_with("from rank 0 .* and rank 1 .*takes three processes", PAIR, TEST_FAULTS="wrong:1:9")


def test_a_bit_that_flips_on_the_way_is_found():
    fails_with("what rank 1 on .* sent to rank 0 on .* arrived changed", f"{PAIR} {FLIPPING}")


def test_a_flip_in_a_step_that_is_not_audited_passes():
    says("finished", f"{PAIR} {FLIPPING} --audit=0.01 --model=mlp --bucket-mb=25")


def test_sync_batchnorm_is_refused():
    fails_with("can't go with --audit", f"{TRAIN} --audit=1 --sync-batchnorm")


def test_audits_change_no_bit_of_a_program(plain):
    succeeds(f"{launch(3)} run_worker train run audit=1")
    assert_same_bits("run", plain / "own")


def test_a_wrong_rank_stops_a_program():
    fails_with("rank 2 on .* of step 5 wrongly", f"{launch(3)} run_worker train run audit=1 wrong=4")


def test_an_elastic_program_drops_the_wrong_rank(plain):
    says("rank 2 on .* of step 5 wrongly", f"{launch(3, flags='--elastic')} run_worker train run audit=1 wrong=4")
    assert_same_bits("run", plain / "own")
