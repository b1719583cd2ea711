"""DataParallel in real processes."""

import pytest

from jobs import PLUGINS, fails_with, launch, says

PAIR = f"{launch(2, 'gloo')} data_parallel_worker ddp"
SHORT_ENDINGS = [
    ("gloo", "ddp finish", "left while others went on"),
    ("mpi", "horovod finish", "left while others went on"),
    ("gloo", "horovod return", "left while others went on"),
    ("mpi", "ddp exit", "died"),
    ("mpi", "ddp mean", "ran fewer collectives"),
    ("gloo", "horovod mean", "ran fewer collectives"),
]
MISTAKES = {
    "load": "parameter tied of rank 1 differs",
    "edit": "parameter wide of rank 1 differs",
    "shape": r"never.*\[4\].*\[5\]",
    "plain": "from a plain backward",
    "thaw": "rank 1.*frozen was frozen",
    "second": "already has a DataParallel",
}


@pytest.mark.parametrize("strategy", ["ddp", "horovod"])
@pytest.mark.parametrize("comm", PLUGINS)
def test_three_ranks_match_plain_arithmetic(comm, strategy):
    says("rank 2 of 3 matches", f"{launch(3, comm)} data_parallel_worker {strategy} match")


@pytest.mark.parametrize("comm, ending, message", SHORT_ENDINGS)
def test_a_rank_that_is_a_batch_short_is_named(comm, ending, message):
    fails_with(f"rank 1 on [^ ]* {message}", f"{launch(3, comm)} data_parallel_worker {ending}")


def test_a_model_is_saved_and_loaded():
    says("rank 1 saves and loads", f"{PAIR} save")


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_named(mistake):
    fails_with(MISTAKES[mistake], f"{PAIR} {mistake}")


def test_a_misspelt_strategy_gets_a_suggestion():
    fails_with("Did you mean 'horovod'", "data_parallel_worker horovd match", LOCKSTEP_RANK="0")


def test_a_program_that_is_not_on_the_path_gets_a_hint():
    fails_with("write ./absent", f"{launch(2)} absent")
