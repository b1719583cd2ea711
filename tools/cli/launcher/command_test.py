"""How `lockstep train` and `lockstep launch` get on with what is around them: pipes, signals, cores and schedulers."""

import contextlib
import os
import re
import signal
import time
from pathlib import Path

import pytest

from jobs import ROOT, Job, ends_with, launch, lines, read, says

SMALL = f"lockstep train {ROOT}/tests/sample.toml --epochs=2 --steps-per-epoch=3"
TRAIN = f"{SMALL} --comm=gloo --processes=2"
NODE = "--nnodes=2 --nproc-per-node=1 --node-rank=1"
BAD_INPUT = {
    "address with a port": ("one host's name", f"{TRAIN} --timeout=1 {NODE} --master-addr=localhost:29500"),
    "address with a scheme": ("one host's name", f"lockstep launch {NODE} --master-addr=tcp://localhost -- false"),
    "address in brackets": ("one host's name", f"env RANK=1 WORLD_SIZE=2 MASTER_ADDR=[::1] {TRAIN} --timeout=1"),
    "continue without a folder": ("needs --out", f"{TRAIN} --continue"),
    "grace with a unit": ("grace is '1m'", f"{launch(2, flags='--grace=1m')} true"),
    "short secret": ("shorter than", f"env LOCKSTEP_SECRET=short {TRAIN} {NODE} --master-addr=localhost"),
}


def test_a_run_outlives_the_reader_of_its_output():
    job = Job(f"{TRAIN} --out=run")
    job.stdout.close()
    job.wait(timeout=120)
    assert '"finished"' in read("run/summary.json")


def test_a_signal_stops_the_run_and_the_same_command_continues_it():
    command = f"{TRAIN} --out=run --continue"
    job = Job(f"{command} --epochs=1000000", "job.log")
    job.runs_until(lambda: lines("run/steps.jsonl"))
    job.send_signal(signal.SIGUSR2)
    job.ends_with(128 + signal.SIGUSR2)
    epochs = len(lines("run/steps.jsonl")) // 3 + 1
    says("resuming run after step [1-9]", f"{command} --epochs={epochs}")
    says("already finished", f"{command} --epochs={epochs}")


def test_a_requeued_job_finds_its_run_and_no_other_command_or_job_does():
    command = f"env ENVIRONMENT=BATCH {SMALL} --processes=1"
    says("writing to", command, SLURM_JOB_ID="7")
    says("already finished", command, SLURM_JOB_ID="7", SLURM_RESTART_COUNT="1")
    says("writing to", f"{command} --seed=5", SLURM_JOB_ID="7", SLURM_RESTART_COUNT="1")
    says("writing to", command, SLURM_JOB_ID="8", SLURM_RESTART_COUNT="1")


def test_more_threads_than_cores_get_a_warning():
    command = f"taskset --cpu-list {min(os.sched_getaffinity(0))} {SMALL} --threads=2 --steps-per-epoch=1 --no-eval"
    says("warning: rank 0 on [^\n]* has 2 threads but may use only 1 core", command)


def test_a_killed_run_leaves_no_file_in_shared_memory():
    job = Job(f"{TRAIN} --epochs=1000000 --out=run", "job.log")
    job.runs_until(lambda: lines("run/steps.jsonl"))
    workers = job.children()
    job.kill()
    assert workers and not [file for worker in workers for file in Path("/dev/shm").glob(f"*_{worker}_*")]


def peak_kib(command):
    """The most memory that any of the command's workers has held."""
    job, peak = Job(command, "job.log"), 0
    while job.poll() is None:
        for worker in job.children():
            with contextlib.suppress(OSError):  # It has just ended.
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", read(f"/proc/{worker}/status")))])
        time.sleep(0.02)
    job.ends_with(0)
    return peak


def test_a_resume_needs_little_more_memory_than_training():
    fresh = peak_kib(
        f"{TRAIN} --hidden=16000 --optimizer=adamw --lr=1e-4 --batch-size=2 --no-eval --epochs=1 --out=run"
    )
    assert 0 < peak_kib("lockstep train --resume=run --epochs=2") <= 1.15 * fresh


@pytest.mark.parametrize("mistake", BAD_INPUT)
def test_bad_input_ends_with_status_2(mistake):
    ends_with(2, *BAD_INPUT[mistake])
