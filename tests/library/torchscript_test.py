"""--model=FILE.pt, --init and `lockstep eval`, on the files that make_testdata.py writes."""

import json
import shutil
from pathlib import Path

import pytest

from jobs import ROOT, digest, fails_with, launch, lines, says, succeeds

MODELS = ROOT / "tests/library/testdata"
TRAIN = f"lockstep train {ROOT}/tests/sample.toml --replicas=3 --processes=1 --epochs=2 --lr=0.1"
GOOD_MODELS = ["scripted", "traced_with_frozen_layers"]
BAD_MODELS = {
    "traced_in_training": "batch_norm is fixed in training mode",
    "traced": "traced in evaluation mode, which has frozen its batch_norm",
    "always_drops": "dropout_? is fixed in training mode",
    "frozen": "without torch.jit.freeze",
    "counts_calls": "changes .calls.",
    "replaces_buffer": "replaces its buffer average",
    "returns_pair": "returns a Tuple",
    "state_dict": "is not a TorchScript model",
}


@pytest.fixture(scope="module")
def runs():
    for model in GOOD_MODELS:
        succeeds(f"{TRAIN} --model={MODELS}/{model}.pt --out={model}")
    succeeds(f"{TRAIN} --classes=20 --out=twenty")
    return Path.cwd()


def with_a_file_for_each_rank(flag, name, files):
    for rank, file in enumerate(files):
        Path(f"rank{rank}").mkdir()
        shutil.copyfile(file, f"rank{rank}/{name}")
    train = f"{TRAIN} --processes=2 --comm=gloo --steps-per-epoch=1 {flag}=rank$LOCKSTEP_RANK/{name}"
    return f"{launch(2, 'gloo')} sh -c 'exec {train}'"


@pytest.mark.parametrize("model", GOOD_MODELS)
def test_a_model_gives_the_same_bits_across_a_resume_on_other_processes(runs, model):
    succeeds(f"{TRAIN} --model={MODELS}/{model}.pt --out=run --processes=3 --comm=gloo --epochs=1")
    succeeds("lockstep train --resume=run --epochs=2 --processes=2")
    assert digest("run") == digest(runs / model)


def test_eval_repeats_the_accuracy_of_the_run(runs):
    accuracy = json.loads(lines(runs, "scripted/metrics.jsonl")[-1])["test_accuracy"]
    assert accuracy > 0.5
    says(f"accuracy {accuracy:.2%}", f"lockstep eval {runs}/scripted --device=cpu")


def test_a_model_that_differs_between_ranks_is_refused():
    files = [MODELS / f"{model}.pt" for model in GOOD_MODELS]
    fails_with("sha256 of net.pt", with_a_file_for_each_rank("--model", "net.pt", files))


def test_a_model_that_was_replaced_after_the_run_is_refused():
    shutil.copyfile(MODELS / "scripted.pt", "net.pt")
    succeeds(f"{TRAIN} --model=net.pt --out=run --epochs=1 --steps-per-epoch=1")
    shutil.copyfile(MODELS / "traced_with_frozen_layers.pt", "net.pt")
    fails_with("net.pt is not the file", "lockstep train --resume=run --epochs=2")
    fails_with("net.pt is not the file", "lockstep eval run")


def test_a_parameter_that_is_never_used_does_not_decay():
    succeeds(
        f"{TRAIN} --model={MODELS}/has_spare.pt --out=run --optimizer=adamw --weight-decay=0.5 --epochs=1 --processes=2"
    )
    succeeds("lockstep train --resume=run --epochs=2 --processes=1")
    assert b"NEVER USED, AS IT WAS" in Path("run/model.safetensors").read_bytes()  # The parameter's bytes spell this.


@pytest.mark.parametrize("model", BAD_MODELS)
def test_a_model_that_cannot_train_is_refused(model):
    fails_with(BAD_MODELS[model], f"{TRAIN} --model={MODELS}/{model}.pt")


def test_init_names_the_head_that_it_leaves_out(runs):
    says("3.weight", f"{TRAIN} --init={runs}/twenty/model.safetensors")


def test_first_weights_may_be_missing_on_a_rank_but_may_not_differ():
    for seed in 0, 1:
        succeeds(f"{TRAIN} --seed={seed} --out={seed} --epochs=1 --steps-per-epoch=1")
    command = with_a_file_for_each_rank("--init", "start.safetensors", ["0/model.safetensors", "1/model.safetensors"])
    fails_with("sha256 of start.safetensors", command)
    Path("rank1/start.safetensors").unlink()
    says("finished", command)


def test_init_refuses_weights_of_another_shape(runs):
    fails_with("Misshapen: 1.weight", f"{TRAIN} --init={runs}/twenty/model.safetensors --hidden=8")


def test_init_refuses_weights_of_another_model(runs):
    fails_with("Missing: 3.weight.*Not in the model: 0.weight", f"{TRAIN} --init={runs}/scripted/model.safetensors")


def test_eval_refuses_another_head(runs):
    fails_with(
        "Misshapen: 3.weight", f"lockstep eval {ROOT}/tests/sample.toml --weights={runs}/twenty/model.safetensors"
    )
