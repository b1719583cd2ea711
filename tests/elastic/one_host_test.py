"""Workers of an elastic run die, freeze, leave and join on one host."""

import contextlib
import fcntl
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from jobs import ROOT, Job, assert_same_bits, events, fails_with, launch, lines, read, says, succeeds

TRAIN = f"restless train {ROOT}/tests/elastic/restless.toml --out=run"
ELASTIC = f"{TRAIN} --elastic --processes=3 --strategy=horovod"
PROGRAM = f"{launch(3, flags='--elastic')} run_worker"
STRATEGIES = ["ddp", "horovod"]


@pytest.fixture(scope="module")
def alone():
    for strategy in STRATEGIES:
        succeeds(f"{TRAIN} --processes=1 --strategy={strategy} --out={strategy}")
        succeeds(f"run_worker train own-{strategy} strategy={strategy}")
    return Path.cwd()


@pytest.mark.parametrize("comm", ["shm", "gloo"])  # The first commits a step by its barrier, and the other by the hub.
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_two_ranks_die_in_one_step_and_a_third_as_it_is_redone(alone, strategy, comm):
    command = f"{ELASTIC} --processes=4 --strategy={strategy} --comm={comm}"
    says("rank 1 on .* died", command, TEST_FAULTS="kill:1:7 kill:2:7 kill:3:8")
    assert_same_bits("run", alone / strategy)
    assert re.fullmatch("died:. died:. died:1", events("run"))


def test_a_rank_freezes_another_leaves_and_the_report_shows_it(alone):
    succeeds(f"{ELASTIC} --timeout=8 --out=frozen", TEST_FAULTS="freeze:1:12 leave:2:40")
    assert_same_bits("frozen", alone / "horovod")
    assert events("frozen") == "silent:2 left:1"
    assert re.search('"step":5,"event":"silent","who":"rank 1 on .*"seconds":[6-9]', read("frozen/changes.jsonl"))
    says("changes +training.*frozen .* 2 +[0-9.]+%", f"lockstep compare {alone}/horovod frozen --out report")
    assert re.search('class="line change.*rank 1 on .* was silent', read("report/report.html"))
    assert '"training_share": 0.' in read("report/report.json")


def test_the_death_of_rank_0_restarts_the_run(alone):
    message = "restarting from the last checkpoint, with 2 processes.*resuming .* after step 20"
    says(message, ELASTIC, TEST_FAULTS="kill:0:50")
    assert_same_bits("run", alone / "horovod")
    assert events("run") == "restarted:2"


def test_a_frozen_rank_0_restarts_the_run(alone):
    message = "no word from rank 0.*restarting from the last checkpoint"
    says(message, f"{ELASTIC} --timeout=4", TEST_FAULTS="freeze:0:50")
    assert_same_bits("run", alone / "horovod")


def test_any_death_restarts_a_run_over_mpi(alone):
    message = "rank 2 on .* died.*restarting from the last checkpoint, with 2 processes"
    says(message, f"{ELASTIC} --comm=mpi", TEST_FAULTS="kill:2:30")
    assert_same_bits("run", alone / "horovod")


def test_a_nan_is_not_tried_again():
    assert "restarting" not in fails_with("the loss became", f"{ELASTIC} --optimizer=sgd --lr=1e30 --max-restarts=2")


def test_newcomers_join_wait_as_spares_or_are_turned_away(monkeypatch):
    monkeypatch.setenv("TEST_SLOW_WHILE", "slow")
    Path("slow").touch()
    launcher = Job(f"{ELASTIC} --epochs=1000000 --replicas=3 --processes=2 --max-restarts=1", "launcher.log")
    launcher.runs_until(lambda: lines("run/steps.jsonl"))
    third = Job("restless join run", "third.log")
    third.runs_until(lambda: "joined" in events("run"))
    spare = Job("restless join run", "spare.log")
    spare.runs_until(lambda: "ready, and waits" in spare.output())
    third.terminate()
    third.ends_with(128 + signal.SIGTERM)
    launcher.runs_until(lambda: re.fullmatch("joined:3 left:. joined:3", events("run")))
    os.kill(int(succeeds(f"pgrep --newest --parent {launcher.pid}")), signal.SIGKILL)
    launcher.runs_until(lambda: events("run").endswith(" died:2 joined:3"))

    with contextlib.suppress(shutil.Error):  # The run removes old checkpoints meanwhile.
        shutil.copytree("run", "other")
    Path("other/config.toml").write_text(read("run/config.toml").replace("\nseed = 0", "\nseed = 1"))
    with open("other/.lockstep.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        fails_with("seed is '0' for rank 0 .* but '1'", "restless join other")
    launcher.runs_until(lambda: re.search("turned away: .*not set up alike", launcher.output()))

    launcher.terminate()
    for job in launcher, spare:
        job.ends_with(128 + signal.SIGTERM)
    Path("slow").unlink()
    says("verified: steps 1 to ", "restless verify run --processes=1")
    fails_with("nothing is training run", "restless join run")


def test_a_finished_run_cannot_be_joined(alone):
    fails_with("horovod has finished", f"restless join {alone}/horovod")


def test_sync_batchnorm_is_refused():
    fails_with("can't go with --elastic", f"{TRAIN} --elastic --sync-batchnorm")


def test_a_backward_range_of_nodes_is_refused():
    fails_with("a range must be MIN:MAX", f"{TRAIN} --nnodes=3:2")


@pytest.mark.parametrize("place", ["pass", "update", "evaluation"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_program_outlives_a_rank(alone, strategy, place):
    succeeds(f"{PROGRAM} train run strategy={strategy} die_in={place}")
    assert_same_bits("run", alone / f"own-{strategy}")
    assert events("run") == "died:2"


def test_a_rank_leaves_a_program(alone):
    succeeds(f"{PROGRAM} train run stop=4")
    assert_same_bits("run", alone / "own-ddp")
    assert events("run") == "left:2"


@pytest.mark.parametrize("mistake", ["nan", "throw"])
def test_a_programs_own_mistake_is_not_tried_again(mistake):
    assert "restarting" not in fails_with("the loss became NaN|the program's own fault", f"{PROGRAM} {mistake} run")
