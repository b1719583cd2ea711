"""Studies of a user's command, and reports by step and by a logged figure. The command here is `lockstep train`."""

import json
import shutil
from pathlib import Path

import pytest

from jobs import ROOT, ends_with, read, says, succeeds

HOSTILE = "a b;$(touch pwned) {seed}"
COMMAND = """command = ["lockstep", "train", "{file}", "--dataset=fashion-mnist-sample", "--model=mlp", "--device=cpu",
  "--replicas=1", "--epochs=1", "--max-steps=20", "--lr={rate}", "--name={label}", "--seed={seed}", "--out={out}"]
"""
STUDY = f"""{COMMAND}
label = "{HOSTILE}"
file = "{ROOT}/tests/sample.toml"
seeds = [0, 100, 200]
variants = [{{rate = 0.001}}, {{name = "fast", rate = 0.1}}]
"""
BAD_FILES = {
    'command = "python train.py"': "command must be a list of arguments",
    "command = []": "command must be a list of arguments",
    'command = ["true"]': "the command has no {out}",
    'command = ["true", "{out}"]\nseeds = [0, 1]': "the command has no {seed}",
    'command = ["true", "{out}", "{rate}"]': "{rate} has no value",
    'command = ["true", "{out}"]\nrate = 1': "has no {rate}, so that key would change nothing",
    'command = ["true", "{out}", "{rate}"]\nrate = [1]': "rate must be a number",
}


@pytest.fixture(scope="module")
def study():
    Path("rates.toml").write_text(STUDY)
    succeeds("lockstep study rates.toml --out=study")
    return Path("study").absolute()


def fast_variant(report):
    (variant,) = [one for one in json.loads(read(report, "report.json"))["variants"] if one["name"] == "fast"]
    return variant


def test_values_arrive_as_they_are_written(study):
    settings = read(study, "fast/seed-100/config.toml").splitlines()
    assert {f'name = "{HOSTILE}"', "lr = 0.1", "seed = 100"} <= set(settings)
    assert not list(study.parent.rglob("pwned"))


def test_one_short_epoch_is_plotted_and_judged_by_step(study):
    variant = fast_variant(study)
    assert variant["verdict"]["convergence"]["outcome"] == "better"
    assert "steps 1-20" in variant["verdict"]["convergence"]["quantity"]
    losses = [json.loads(read(run, "steps.jsonl").splitlines()[6])["loss"] for run in study.glob("fast/seed-*0")]
    assert variant["loss_by_step"]["steps"] == list(range(1, 21))
    assert variant["loss_by_step"]["values"][6] == pytest.approx(sum(losses) / 3)
    assert "<svg" in read(study, "loss_by_step.svg")


@pytest.mark.parametrize(("metric", "outcome"), [("test_loss", "better"), ("test_loss:higher", "worse")])
def test_any_logged_figure_can_judge(study, metric, outcome):
    succeeds(["lockstep", "compare", study, f"--metric={metric}", "--out=report"])
    losses = [json.loads(read(run, "metrics.jsonl"))["test_loss"] for run in study.glob("fast/seed-*0")]
    assert fast_variant("report")["metric"]["values"] == [pytest.approx(sum(losses) / 3)]
    assert fast_variant("report")["verdict"]["convergence"]["outcome"] == outcome
    assert "test_loss" in read("report/metric.svg")


@pytest.mark.parametrize(("metric", "cause"), [("val_loss", "val_loss.*test_loss"), ("reward", "reward:higher")])
def test_a_figure_that_is_missing_or_has_no_direction_is_refused(study, metric, cause):
    ends_with(2, cause, ["lockstep", "compare", study, f"--metric={metric}"])


def test_a_verdict_on_the_training_loss_tells_of_a_contrary_test_loss(study):
    shutil.copytree(study, "study")
    for file in Path("study").glob("fast/seed-*/metrics.jsonl"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"test_loss": 9}) + "\n")
    succeeds("lockstep compare study --out=report")
    assert "But its final test_loss is higher" in fast_variant("report")["verdict"]["convergence"]["explanation"]


def test_compare_takes_a_plain_folder_of_variants_and_seeds(study):
    slow = next(run.parent for run in study.glob("rate*/seed-0"))
    shutil.copytree(slow, "plain/base")
    shutil.copytree(study / "fast", "plain/fast")
    succeeds("lockstep compare plain --out=report")
    assert fast_variant("report")["verdict"]["convergence"] == fast_variant(study)["verdict"]["convergence"]


def test_started_again_it_refuses_another_command(study):
    shutil.copytree(study, "study")
    Path("rates.toml").write_text(STUDY)
    says("fast", "lockstep study rates.toml --out=study")
    assert read("study/fast/seed-0/metrics.jsonl") == read(study, "fast/seed-0/metrics.jsonl")
    Path("rates.toml").write_text(STUDY.replace("0.1}", "0.2}"))
    ends_with(2, "was run with another command", "lockstep study rates.toml --out=study")


@pytest.mark.parametrize("text", BAD_FILES)
def test_a_bad_file_is_refused(text):
    Path("bad.toml").write_text(f'{text}\nvariants = [{{name = "one"}}]\n')
    ends_with(2, BAD_FILES[text], "lockstep study bad.toml")


@pytest.mark.parametrize(("program", "cause"), [("true", "has left no finished run"), ("absent-program", "absent-p")])
def test_a_program_that_leaves_no_run_fails_the_study(program, cause):
    Path("idle.toml").write_text(f'command = ["{program}", "{{out}}"]\nvariants = [{{name = "one"}}]\n')
    ends_with((1, 2), cause, "lockstep study idle.toml")


def test_max_steps_can_be_raised(study):
    shutil.copytree(study / "fast/seed-0", "raised")
    succeeds("lockstep train --resume=raised --max-steps=25")
    succeeds("lockstep train raised/config.toml --out=whole")
    says("same bits", "lockstep diff raised whole")
    assert len(read("whole/steps.jsonl").splitlines()) == 25
