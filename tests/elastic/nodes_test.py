"""Nodes of an elastic run come and go. Each is a launcher on loopback."""

import signal
from pathlib import Path

import pytest

from jobs import ROOT, Job, assert_same_bits, events, free_port, lines, says, succeeds

TRAIN = f"restless train {ROOT}/tests/elastic/restless.toml --strategy=horovod --out=run"
NODE = f"{TRAIN} --master-addr=127.0.0.1 --master-port={free_port()} --nproc-per-node=1"


def endless_node(name, flags="--nnodes=2:3"):
    Path("slow").touch()
    return Job(f"{NODE} --epochs=1000000 {flags}", f"{name}.log", TEST_SLOW_WHILE="slow")


@pytest.fixture(scope="module")
def finished():
    for node in [Job(f"{NODE} --nnodes=2:2", f"{name}.log") for name in "ab"]:
        node.ends_with(0)
    return Path("run").absolute()


def test_too_few_nodes_give_up():
    Job(f"{NODE} --nnodes=2:3 --timeout=2").ends_with(1, "error: the run has 1 of the 2 nodes that it needs")


def test_the_same_command_on_each_node_gives_the_bits_of_one_process(finished):
    succeeds(f"{TRAIN} --processes=1")
    assert_same_bits(finished, "run")


def test_a_node_that_comes_after_the_end_does_not_wait(finished):
    Job(f"{NODE} --out={finished} --nnodes=2:2 --node-rank=1").ends_with(0, "finished without this node", timeout=30)


def test_nodes_leave_wait_and_take_over():
    def trains_on_after(node, changes):
        node.runs_until(lambda: events("run").endswith(changes))
        steps = len(lines("run/steps.jsonl"))
        node.runs_until(lambda: len(lines("run/steps.jsonl")) > steps + 20)

    a = endless_node("a")
    a.runs_until(lambda: a.output().count("has 1 of the 2 nodes") == 1)
    b, c = endless_node("b"), endless_node("c")
    a.runs_until(lambda: events("run").endswith("joined:3"))
    b.terminate()
    b.ends_with(128 + signal.SIGTERM)
    trains_on_after(a, "left:2")

    c.kill()
    a.runs_until(lambda: a.output().count("has 1 of the 2 nodes") == 2)
    assert Path(f"run/checkpoints/step-{len(lines('run/steps.jsonl')):012}.safetensors").exists()
    b = endless_node("b-again")
    trains_on_after(a, "died:1 joined:2")

    a.terminate()
    a.ends_with(128 + signal.SIGTERM)
    b.runs_until(lambda: "takes over" in b.output())
    a = endless_node("a-again")
    trains_on_after(b, "restarted:1 joined:2")

    b.send_signal(signal.SIGUSR1)
    for node in a, b:
        node.ends_with(128 + signal.SIGUSR1)
    says("verified: steps 1 to ", "restless verify run --processes=1")


def test_no_node_takes_over_a_folder_that_it_does_not_share():
    a = endless_node("a", "--nnodes=1:2 --timeout=8 --node-rank=0")
    a.runs_until(lambda: lines("run/steps.jsonl"))
    b = endless_node("b", "--nnodes=1:2 --timeout=8 --node-rank=1 --out=elsewhere")
    b.runs_until(lambda: events("run").endswith("joined:2"))
    a.kill()
    b.ends_with(1, "found no rank 0")
    assert not Path("elsewhere").exists()
