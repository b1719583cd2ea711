"""Recovery, audits and a sharded optimizer over NCCL. It needs the double, as it counts on four GPUs."""

from pathlib import Path

import pytest

from jobs import ROOT, assert_same_bits, events, says, succeeds

TRAIN = f"restless train {ROOT}/tests/elastic/restless.toml --device=cuda --steps-per-epoch=6 --out=run"


@pytest.fixture(scope="module")
def alone():
    for strategy in ["ddp", "horovod"]:
        succeeds(f"{TRAIN} --processes=1 --strategy={strategy} --out={strategy}")
    return Path.cwd()


@pytest.mark.parametrize("strategy", ["ddp", "horovod"])
def test_the_run_outlives_two_workers(alone, strategy):
    says("over nccl", f"{TRAIN} --elastic --processes=4 --strategy={strategy}", TEST_FAULTS="kill:1:7 kill:3:8")
    assert_same_bits("run", alone / strategy)
    assert events("run") == "died:3 died:2"


def test_an_audit_names_the_wrong_gpu(alone):
    says("rank 2 on .* wrongly with cuda:2 ", f"{TRAIN} --elastic --processes=4 --audit=1", TEST_FAULTS="wrong:2:13")
    assert_same_bits("run", alone / "ddp")


def test_a_sharded_optimizer_resumes_on_other_placements(alone):
    succeeds(f"{TRAIN} --processes=3 --shard-optimizer --cuda-graph --epochs=1")
    succeeds("restless train --resume=run --epochs=2 --processes=2 --comm=gloo --no-cuda-graph")
    succeeds("restless train --resume=run --epochs=3 --processes=4 --comm=nccl --no-shard-optimizer")
    assert_same_bits("run", alone / "ddp")
