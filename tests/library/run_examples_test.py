"""The examples of Run give one digest on any placement and through kills.

LOCKSTEP_KILLS is the number of kills for each example, and LOCKSTEP_PROCESSES lists the placements.
"""

import json
import os
import random
import re
import signal
import time
from pathlib import Path

import pytest

from jobs import PLUGINS, ROOT, Job, assert_same_bits, launch, lines, says, succeeds

KILLS = int(os.environ.get("LOCKSTEP_KILLS", 2))
COMMANDS = {
    "regression": f"regression run {8 + KILLS}",
    "text": f"char_transformer {ROOT}/LICENSE run {3 + KILLS // 2}",
}


@pytest.fixture(scope="module", params=COMMANDS)
def example(request):
    """The command, and the run that it gives on one process."""
    succeeds(COMMANDS[request.param])
    return COMMANDS[request.param], Path("run").rename(request.param).absolute()


def kill_a_worker_after(step, command, draw):
    processes = draw.randint(1, 4)
    Path("workers").unlink(missing_ok=True)
    job = Job(f"{launch(processes, draw.choice(PLUGINS))} sh -c 'echo $$ >>workers && exec {command}'", "job.log")
    job.runs_until(
        lambda: re.search("(?m)^(writing to|resuming)", job.output()) and len(lines("run/steps.jsonl")) >= step, 0.005
    )
    time.sleep(draw.randrange(10) / 1000)
    os.kill(int(lines("workers")[draw.randrange(processes)]), signal.SIGKILL)
    assert job.wait(timeout=120) != 0, f"the kill after step {step} came too late"


def test_it_learns(example):
    losses = [json.loads(line)["loss"] for line in lines(example[1], "metrics.jsonl")]
    assert losses[-1] < 0.8 * losses[0]


@pytest.mark.parametrize("processes", os.environ.get("LOCKSTEP_PROCESSES", "").split() or ["3"])
@pytest.mark.parametrize("comm", PLUGINS)
def test_any_placement_gives_the_same_bits(example, comm, processes):
    command, first = example
    succeeds(f"{launch(processes, comm)} {command}")
    says("same bits", f"lockstep diff {first} run")


def test_kills_on_random_placements_change_no_bit(example):
    command, first = example
    steps, draw = len(lines(first, "steps.jsonl")), random.Random(first.name)
    for kill in range(KILLS):
        kill_a_worker_after((100 * kill + draw.randrange(100)) * steps // (160 * KILLS), command, draw)
    says("resuming .* after step [1-9]", command)
    says("same bits", f"lockstep diff {first} run")
    assert_same_bits("run", first)
