"""Runs studies with the real program, on the embedded data."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from jobs import Job, ends_with, lines, read, succeeds

STUDY = "lockstep study small.toml"
SMALL = """
dataset = "Fashion-MNIST-sample"
device = "CPU"
model = "MLP"
replicas = 2
processes = 1
epochs = 2
steps_per_epoch = 3
variants = [
  {name = "ddp"},
  {name = "late", init = "late.safetensors"},
  {name = "horovod", strategy = "horovod"},
  {name = "absent", comm = "absent", optional = true},
]
"""
BAD_INPUT = {
    f"{STUDY} --seeds=1,1": "",
    f"{STUDY} --out=small.toml": "",
    f"{STUDY} --out=none --model=absent": "there is no model 'absent'",
    f"{STUDY} --out=runs/small --epochs=3": "was run with epochs = 2, and now it is 3",
    "lockstep study absent": "",
    "lockstep compare absent": "",
}


@pytest.fixture(scope="module")
def first():
    """A study of which one run has failed, as its first weights are not there yet."""
    Path("small.toml").write_text(SMALL)
    ends_with(1, "1 run failed: late/seed-0", STUDY)
    return Path.cwd()


@pytest.fixture(autouse=True)
def copy_of_the_study(first):
    shutil.copytree(first, ".", dirs_exist_ok=True)


def test_a_failed_run_loses_no_other_and_a_plugin_that_cannot_run_is_left_out():
    assert '"horovod",1,2,"same bits"' in read("runs/small/report.csv")
    for text in "Equal by construction", "Left out absent", "Left out late/seed-0":
        assert text in read("runs/small/report.html")


def test_started_again_it_runs_only_what_is_missing(first):
    shutil.copyfile("runs/small/ddp/seed-0/model.safetensors", "late.safetensors")
    succeeds(STUDY)
    assert read("runs/small/ddp/seed-0/metrics.jsonl") == read(first, "runs/small/ddp/seed-0/metrics.jsonl")
    assert '"late",1,2,"can\'t tell",-0.' in read("runs/small/report.csv")


def test_compare_judges_its_folder_anew():
    succeeds("lockstep compare runs/small --baseline=horovod --out=anew")
    assert '"ddp",1,2,"same bits"' in read("anew/report.csv")


def test_it_does_not_begin_without_a_plugin_that_the_user_names():
    ends_with(2, "absent", f"{STUDY} --comm=absent")
    assert os.listdir("runs") == ["small"]


@pytest.mark.parametrize("command", BAD_INPUT)
def test_bad_input_ends_with_status_2(command):
    ends_with(2, BAD_INPUT[command], command)


def test_a_signal_stops_it_and_the_same_command_resumes_the_run():
    metrics = "runs/small-2/ddp/seed-0/metrics.jsonl"

    def stop_after(epochs, number):
        job = Job(f"{STUDY} --epochs=1000000 --keep-checkpoints=1", f"{number.name}.log")
        job.runs_until(lambda: len(lines(metrics)) >= epochs)
        job.send_signal(number)
        return job.ends_with(128 + number)

    stop_after(1, signal.SIGTERM)
    assert "ddp, seed 0: resuming" in stop_after(len(lines(metrics)) + 2, signal.SIGUSR1)
    assert not Path("runs/small-2/late/seed-0").exists()
