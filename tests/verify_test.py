"""`lockstep verify` on runs of the command and of a program."""

import shutil
from pathlib import Path

import pytest

from jobs import ROOT, ends_with, fails_with, launch, succeeds

TRAIN = f"lockstep train {ROOT}/tests/sample.toml --processes=2 --epochs=3 --steps-per-epoch=10 --dropout=0.2"
TRAIN += " --optimizer=adamw --lr=0.001 --checkpoint-every=4 --keep-checkpoints=4"
FLIPPING = f"{TRAIN} --comm={ROOT}/tests/libflipping.so"
VERIFIED, DIFFERS, REFUSED = 0, 1, 2


def verdict(status, pattern, run, flags=""):
    def contents():
        return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in Path(run).parent.rglob("*")}

    before = contents()
    ends_with(status, ("can't verify: " if status == REFUSED else "") + pattern, f"lockstep verify {run} {flags}")
    assert contents() == before


@pytest.fixture(scope="module")
def good():
    succeeds(f"{TRAIN} --out=good")
    return Path("good").absolute()


@pytest.fixture(scope="module")
def own():
    succeeds("run_worker train own")
    return Path("own").absolute()


def edited(run, file, script):
    shutil.copytree(run, "edited")
    succeeds(["sed", "-i", script, f"edited/{file}"])
    return "edited"


REPLAYS = {
    "": "verified: steps 1 to 30, from the first weights, with 4 checkpoints and the final weights",
    "--processes=3 --comm=gloo": "on 3 processes .cpu. over gloo.*verified",
    "--steps=26:29": r"verified: steps 25 to 29, from the checkpoint after step 24, with 1 checkpoint\.",
    "--steps=29: --processes=1": "verified: steps 29 to 30, .* final weights",
    "--steps=:7": "verified: steps 1 to 7, ",
}


@pytest.mark.parametrize("flags", REPLAYS)
def test_a_good_run_is_verified(good, flags):
    verdict(VERIFIED, REPLAYS[flags], good, flags)


def test_ranks_that_each_add_a_small_bucket_wrongly_drift():
    fails_with("have drifted", FLIPPING)


def test_a_wrong_sum_that_all_ranks_share_is_found_in_the_next_loss():
    succeeds(f"{FLIPPING} --hidden=400 --out=run")
    verdict(DIFFERS, "differs: step 6 had the loss", "run", "--comm=gloo")
    verdict(VERIFIED, "verified", "run", "--comm=gloo --steps=21:")


def test_a_wrong_sum_in_the_last_step_is_found_in_the_weights():
    succeeds(f"{FLIPPING} --hidden=400 --out=run --epochs=1 --steps-per-epoch=5")
    verdict(DIFFERS, "differs: the checkpoint after step 5 has other values in model/", "run", "--comm=gloo")
    shutil.rmtree("run/checkpoints")
    verdict(DIFFERS, "differs: the final weights", "run", "--comm=gloo")


def test_a_diverged_run_is_verified_as_far_as_it_came():
    fails_with("the loss became", f"{TRAIN} --out=run --optimizer=sgd --lr=1e30")
    verdict(VERIFIED, "verified: steps 1 to [0-9],", "run")


@pytest.mark.parametrize("steps", ["0:3", "5:4", "1:31", "a", "1:2:3"])
def test_a_bad_range_is_refused(good, steps):
    verdict(REFUSED, "--steps must be .* steps 1 to 30", good, f"--steps={steps}")


def test_a_missing_run_is_refused():
    verdict(REFUSED, ".*nowhere", "nowhere")


def test_a_run_of_another_build_is_refused():
    verdict(REFUSED, "the run had (device|libtorch|lockstep) ", ROOT / "tests/run_v1")


EDITS = {
    "the run had lockstep 0.0": ("summary.json", 's/"lockstep": "[^"]*"/"lockstep": "0.0"/'),
    "is not what the run trained on": ("summary.json", 's/"data_digest": "./"data_digest": "x/'),
    "damaged or was replaced": ("model.safetensors", "s/pt/tp/"),
    "24.safetensors is damaged": ("checkpoints/step-000000000024.safetensors", "s/F32/I32/"),
}


@pytest.mark.parametrize("message", EDITS)
def test_an_edited_run_is_refused(good, message):
    verdict(REFUSED, f".*{message}", edited(good, *EDITS[message]))


def test_only_a_portable_run_may_come_from_another_cpu(good):
    other_cpu = 's/"device": "[^"]*"/"device": "abacus"/'
    succeeds(["lockstep", "verify", edited(good, "summary.json", other_cpu)])
    succeeds(["sed", "-i", 's/"portable": true/"portable": false/', "edited/summary.json"])
    verdict(REFUSED, ".*the run had device abacus", "edited")


def test_a_gap_in_the_log_matters_only_within_the_range(good):
    verdict(REFUSED, ".*lacks step 12", edited(good, "steps.jsonl", "12d"))
    verdict(VERIFIED, "verified", "edited", "--steps=13:14")


def test_a_run_without_the_promise_is_refused():
    succeeds(f"{TRAIN} --out=run --reduction=native")
    verdict(REFUSED, ".*does not promise the same bits", "run")


def test_a_program_is_replayed_and_makes_no_folder(own):
    whole = "verified: steps 1 to 9, .* 3 checkpoints and the final weights"
    verdict(VERIFIED, whole, own, f"-- {launch(2)} run_worker train unused")
    assert not Path("unused").exists()


def test_a_part_of_a_program_is_replayed(own):
    verdict(VERIFIED, "verified: steps 4 to 5, ", own, f"--steps=4:5 -- run_worker train {own}")


def test_a_program_that_left_its_loop_must_leave_it_again():
    succeeds("run_worker train run break=4")
    verdict(VERIFIED, "verified: steps 1 to 4, .* final weights", "run", f"-- {launch(2)} run_worker train run break=4")
    verdict(REFUSED, "the replay goes on after step 4", "run", "-- run_worker train run")


WRONG_COMMANDS = {
    "": ".*Add the command that starts it",
    "-- run_worker train {} epochs=2": "the replay ended after step 6",
    "-- run_worker train {} seed=1": ".*seed was 0 and is now 1",
    "-- true": "the command ended without replaying",
}


@pytest.mark.parametrize("command", WRONG_COMMANDS)
def test_a_program_needs_its_own_command(own, command):
    verdict(REFUSED, WRONG_COMMANDS[command], own, command.format(own))
