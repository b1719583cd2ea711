"""Run's folder, and what it says of mistakes."""

import re
import shutil
from pathlib import Path

import pytest

from jobs import PLUGINS, ROOT, digest, fails_with, launch, lines, read, says, succeeds

REFUSALS = {
    "lockstep train --resume=run": "a run of the program run_worker",
    "lockstep eval run": "a run of the program run_worker",
    "lockstep train run/config.toml": "its own",
    "run_worker train run epochs=2": "the run is past that",
    "run_worker train run lr=0.01 colour=blue seed=1": (
        "colour was red and is now blue.*lr was 0.05 and is now 0.01.*seed was 0 and is now 1"
    ),
}
MISTAKES = {
    "stray": r"shape \[7\] that is no parameter",
    "empty": "must have 1 to",
    "skip": "step 1 had no loop over its replicas",
    "outside": "belong inside the loop",
    "late": "what to keep before the loop",
    "thaw": "frozen was frozen",
    "plain": "from a plain backward",
    "vector": r"shape \[5\]",
    "nan": "the loss became NaN at step 1",
    "negative": "at least 0, not -1",
    "weightless": "have the weight 0",
    "clip": "a gradient was used inside the loop",
    "twice": "replica 0 has had its backward pass",
    "leave": "has not reached its end",
    "edit": "rare changed inside the loop",
    "figure": "logs 'loss' itself",
    "again": "has one loop over steps",
}
BAD_OPTIONS = {"key=seed": "records 'seed' itself", "replicas=0": "option replicas must be at least 1"}
MISTAKES_OF_TWO = {
    "train run replicas=1": "2 processes are more than the run's 1 replica",
    "drift run": "have drifted",
    "throw run": "rank 1 .*threw an exception",
}
HIDDEN_STATE = {"counts": "computed twice in step 2", "unseeded": "manual_seed"}


@pytest.fixture(scope="module")
def trained():
    succeeds("run_worker train trained")
    return Path("trained").absolute()


@pytest.fixture(scope="module")
def changed():
    """A run whose program changes on the way what it does not name to Keep."""
    succeeds("run_worker change changed")
    return Path("changed").absolute()


def test_the_folder_holds_the_programs_figures_and_settings(trained):
    assert re.search('"step":9,"loss":.*"draw":.*"first row":.*"sum":.*"test_loss":', lines(trained, "steps.jsonl")[-1])
    assert re.search('"epoch":3,"steps":3,.*"test_loss":.*"sum":', lines(trained, "metrics.jsonl")[-1])
    assert re.search(r'(?s)"optimizer.weight_decay": "0.1".*"figures": \{[^}]*"last"', read(trained, "summary.json"))


def test_a_finished_run_finishes_again_in_the_same_weights(trained):
    shutil.copytree(trained, "run")
    says(f"after step 9.*sha256 {digest(trained)}", "run_worker train run")
    assert digest("run") == digest(trained)


def test_diff_and_compare_name_the_settings_that_differ(trained):
    succeeds("run_worker train run lr=0.01 colour=blue")
    fails_with("colour: red and blue.*optimizer.lr: 0.05 and 0.01.*step 2", f"lockstep diff {trained} run")
    says("colour red → blue", f"lockstep compare {trained} run --out=report")


@pytest.mark.parametrize("command", REFUSALS)
def test_a_refused_command_leaves_the_run_as_it_was(trained, command):
    shutil.copytree(trained, "run")
    fails_with(REFUSALS[command], command)
    assert digest("run") == digest(trained)
    assert '"status": "finished"' in read("run/summary.json")


def test_a_folder_with_other_files_is_refused():
    Path("report.html").touch()
    fails_with("not empty", f"run_worker train {Path.cwd()}")


def test_a_run_of_the_command_is_refused():
    shutil.copytree(ROOT / "tests/run_v1", "run")
    fails_with("holds a run of .lockstep train", "run_worker train run")


def test_what_a_program_changes_comes_back_and_another_program_is_refused(changed):
    succeeds("run_worker change run epochs=1")
    fails_with("holds a run of another program.*The loss of step 3 was", "run_worker change run edit=on")
    succeeds(f"{launch(2)} run_worker change run")
    says("same bits", f"lockstep diff {changed} run")


def test_each_pass_of_a_step_logs_its_loss(changed):
    assert re.search('"pass_1_loss":.*"pass_2_loss":', lines(changed, "steps.jsonl")[-1])


def test_no_checkpoint_holds_a_libtorch_archive(changed):
    assert {b"data.pkl" in file.read_bytes() for file in changed.glob("checkpoints/*")} == {False}


def test_check_passes_a_program_that_changes():
    says("same bits: 9 steps", "lockstep check -- run_worker change unused")


@pytest.mark.parametrize("state", HIDDEN_STATE)
def test_hidden_state_withdraws_the_promise(state):
    says(f"does not promise the same bits.*{HIDDEN_STATE[state]}", f"run_worker change run {state}=on")


def test_a_folder_of_the_first_release_resumes():
    shutil.copytree(ROOT / "tests/library/testdata/run_v1", "run")
    says("after step 3.*epoch 3/3", "run_worker train run")


def test_a_break_ends_the_run_alike_on_any_placement():
    succeeds(f"{launch(2)} run_worker train two break=4")
    assert '"epoch":2,"steps":1,' in lines("two/metrics.jsonl")[-1]
    succeeds("run_worker train one break=4")
    says("same bits: 4 steps", "lockstep diff two one")


def test_a_return_without_finish_interrupts_the_run():
    says("stopped", "run_worker return run")
    assert '"status": "interrupted"' in read("run/summary.json")


def test_the_programs_signal_handler_runs_too():
    fails_with("signal 15 stopped the run at a checkpoint. The handler ran", "run_worker train run stop=0 handler=on")


def test_an_optimizer_without_save_trains_but_does_not_resume():
    succeeds("run_worker train run optimizer=own epochs=1")
    fails_with("can't restore 'optimizer'.*Give it .save", "run_worker train run optimizer=own")


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(mistake):
    fails_with(MISTAKES[mistake], f"run_worker {mistake} run")


def test_the_summary_keeps_the_cause_of_a_failure():
    fails_with("replica 0 gave no loss", "run_worker forget run")
    assert re.search('(?s)"status": "failed".*gave no loss', read("run/summary.json"))


@pytest.mark.parametrize("option", BAD_OPTIONS)
def test_a_bad_option_is_named(option):
    fails_with(BAD_OPTIONS[option], f"run_worker train run {option}")


@pytest.mark.parametrize("arguments", MISTAKES_OF_TWO)
def test_a_mistake_of_two_ranks_is_named(arguments):
    fails_with(MISTAKES_OF_TWO[arguments], f"{launch(2)} run_worker {arguments}")


@pytest.mark.parametrize("comm", PLUGINS)
def test_a_handler_outlasts_the_grace_of_a_process_that_has_not_noticed_a_failure(comm):
    fails_with("rank 1 .*died", f"{launch(2, comm)} env LOCKSTEP_GRACE=1 run_worker die run dawdle=3")
    assert Path("run.saved").stat().st_size > 0
