"""Runs //examples as their comments say."""

import re

from jobs import ROOT, digest, fails_with, launch, read, says, succeeds


def test_own_loop_learns_alike_with_either_plugin_and_strategy():
    commands = f"{launch(3, 'gloo')} own_loop", f"{launch(3, 'mpi')} own_loop horovod"
    losses, others = (re.findall(r"epoch \d+ loss (\S+)", succeeds(command)) for command in commands)
    assert losses == others
    assert len(losses) == 5 and float(losses[-1]) < float(losses[0]) / 3


def test_own_loop_needs_no_launcher():
    says("epoch 5 loss", "own_loop")


def test_own_model_learns_alike_on_one_and_two_processes_and_only_it_knows_its_model():
    for processes in 1, 2:
        succeeds(
            f"own_model train {ROOT}/examples/own_model.toml --device=cpu --processes={processes} --out={processes}"
        )
    assert digest("1") == digest("2")
    says(r"accuracy [78][0-9]\.", "own_model eval 1 --device=cpu")
    fails_with("no model 'small_net'", "lockstep eval 1 --device=cpu")


def test_own_model_runs_its_study():
    succeeds(f"own_model study {ROOT}/examples/own_model_study.toml --device=cpu --processes=1 --out=study")
    assert re.search('(?s)"small net".*"mlp"', read("study/report.json"))
