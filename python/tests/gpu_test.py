"""The GPU path from Python. `.ci/full acceptance` runs it on the double, which counts waits and injects faults."""

import contextlib
import dataclasses
import json
import os
import re
import signal
from collections import UserDict

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import TensorDataset

import lockstep
from lockstep_checks import gpt2, resnet
from programs_for_test import Case, digest, launch, main, program, say


def new_resnet():
    torch.manual_seed(0)
    model = nn.Sequential(resnet.resnet18_for_cifar(), nn.Dropout(0.2))
    data = TensorDataset(torch.rand(36, 3, 8, 8), torch.randint(10, (36,)))
    return model, data, lambda net, x, y: (cross_entropy(net(x), y), None)


def new_transformer():
    torch.manual_seed(0)
    model = gpt2.tiny_gpt2()
    model.unused = nn.Linear(1, 1)
    return model, TensorDataset(model.random_texts(36)), lambda net, text: (net(text), (text > 9).sum())


def train(new, out, replicas=3, kill_at=None, epochs=1):
    model, data, loss_of = globals()[new]()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    with lockstep.Run(
        model, optimizer, replicas=replicas, device="cuda", out=out, checkpoint_every=int(bool(kill_at))
    ) as run:
        for step in run.steps(data, batch_size=3, epochs=epochs):
            if (step.index, run.rank) == (kill_at, 1):
                os.kill(os.getpid(), signal.SIGKILL)
            for batch in step:
                run.backward(*loss_of(model, *batch))
            run.log("norm", nn.utils.clip_grad_norm_(model.parameters(), 1.0))
            optimizer.step()


def train_with_ddp(new):
    dist.init_process_group("lockstep")
    torch.cuda.set_device(dist.get_rank())
    model, data, loss_of = globals()[new]()
    model.unused = None
    shared = nn.parallel.DistributedDataParallel(model.cuda())
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    batch = [tensor[:3].cuda() for tensor in data.tensors]
    for _ in range(12):
        optimizer.zero_grad()
        loss, _ = loss_of(shared, *batch)
        loss.backward()
        dist.all_reduce(loss.detach())
        optimizer.step()


def small_run(model=None, **options):
    torch.manual_seed(0)
    os.chdir(os.environ["TEST_TMPDIR"])  # A run without `out` makes its folder here.
    model = model or nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    return model, optimizer, lockstep.Run(model, optimizer, device="cuda", **options)


def train_small(model, optimizer, run, shape=(3,), after_step=lambda: None, **options):
    for step in run.steps(
        torch.arange(64.0).view(-1, *[1] * len(shape)).expand(-1, *shape) / 64, batch_size=2, **options
    ):
        for x in step:
            run.backward(model(x).square().mean())
        optimizer.step()
        after_step()
    run.finish()


def weigh_by_tokens(out, on_gpu, tokens):
    model, optimizer, run = small_run(replicas=3, out=out)
    for step in run.steps(torch.randn(27, 3), batch_size=3):
        for x in step:
            count = torch.tensor(tokens[step.replica], device="cuda")
            loss = model(x).square().sum() / count  # With no token it is infinite, and its gradient too.
            run.backward(loss, weight=count if on_gpu else count.item())
        optimizer.step()
    run.finish()


@dataclasses.dataclass(frozen=True)
class Record:
    packed: object
    encoded: UserDict
    name: str


def move_odd_batches():
    def collate(_rows):
        packed = pack_sequence([torch.ones(1, 3), torch.ones(2, 3)], enforce_sorted=False)
        return [packed, Record(packed, UserDict(ids=torch.arange(3)), "text")]

    model, _, run = small_run()
    for step in run.steps(2, collate_fn=collate):
        for packed, record in step:
            for one in (packed, record.packed):
                assert one.data.is_cuda and one.sorted_indices.is_cuda and one.batch_sizes.is_cpu
            assert record.encoded["ids"].is_cuda and record.encoded["ids"].tolist() == [0, 1, 2]
            assert record.name == "text"
            run.backward(model(packed.data).sum())
    run.finish()


def choose_precision(out, precision):
    torch.set_float32_matmul_precision(precision)
    train_small(*small_run(out=out))
    assert torch.get_float32_matmul_precision() == precision


def search_for_a_batch_size(out, convolves, before_the_run):
    def search():
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(1 << 40, device="cuda")

    if before_the_run:
        search()
    parts = small_run(nn.Conv1d(1, 1, 3) if convolves else None, out=out)
    if not before_the_run:
        search()
    train_small(*parts, shape=(1, 3), steps_per_epoch=2)


def pool_adaptively():
    train_small(*small_run(nn.Sequential(nn.Linear(3, 3), nn.AdaptiveAvgPool2d(2))), shape=(1, 3, 3))


def make_lstm(dropout):
    class Lstm(nn.LSTM):
        def flatten_parameters(self):
            """The double lacks cuDNN's RNNs."""

    small_run(nn.ModuleDict({"memory": Lstm(3, 3, num_layers=2, dropout=dropout)}))[2].finish()


def save_in_a_handler(tell_steps):
    model, optimizer, run = small_run(replicas=2)
    try:
        train_small(model, optimizer, run, after_step=lambda: tell_steps and say(f"weights {model.weight.tolist()}"))
    except lockstep.Error:
        say(f"weights {model.weight.tolist()}")


def summary(out):
    return json.loads((out / "summary.json").read_text())


class SameBits(Case):
    def test_on_any_gpus_and_across_a_kill(self):
        places = [(1, "nccl"), (2, "nccl"), (3, "nccl"), (2, "gloo"), (3, "mpi")]
        outs = [str(self.folder / f"{comm}{processes}") for processes, comm in places]
        for place, out in zip(places, outs, strict=True):
            self.succeeds(launch(*place) + program(train, new="new_resnet", out=out))
        killed = str(self.folder / "killed")
        self.fails_with("rank 1 .*died", launch(3, "nccl") + program(train, new="new_resnet", out=killed, kill_at=2))
        self.assertIn("resuming", self.succeeds(launch(2, "nccl") + program(train, new="new_resnet", out=killed)))
        self.assertEqual({digest(out) for out in outs}, {digest(killed)})

    def test_a_weight_on_the_gpu_gives_the_bits_of_a_number(self):
        outs = [self.folder / name for name in ("host", "gpu")]
        for processes, out in enumerate(outs, 1):
            self.succeeds(
                launch(processes, "nccl")
                + program(weigh_by_tokens, out=str(out), on_gpu=processes > 1, tokens=[7, 0, 4])
            )
        self.assertEqual(*map(digest, outs))
        self.assertEqual(*((out / "steps.jsonl").read_text() for out in outs))

    def test_wrong_weights_on_the_gpu_are_refused(self):
        for tokens, cause in (([0, 0, 0], "have the weight 0"), ([3, -1, 3], "must be at least 0")):
            self.fails_with(cause, program(weigh_by_tokens, out=str(self.folder / cause), on_gpu=True, tokens=tokens))


class HostWaits(Case):
    def assert_none(self, command, step, before):
        output = self.succeeds(launch(2, "nccl") + command, LOCKSTEP_DOUBLE_COUNTS="1")
        lines = re.findall(rf"GPU \d, step {step}: .*", output)
        print(*lines, sep="\n")
        self.assertEqual(len(lines), 2, output)
        for line in lines:
            self.assertRegex(line, f" 0 host waits in the step and {before} before it")

    # Between steps, at most five times a second, a Run reads the losses so far. Checkpoints precede steps 4 and 6.
    def assert_none_under_run(self, new):
        self.assert_none(program(train, new=new, out=str(self.folder / "run"), replicas=4, epochs=2), 5, "[01]")

    def test_a_resnet_under_run(self):
        self.assert_none_under_run("new_resnet")

    def test_a_transformer_under_run(self):
        self.assert_none_under_run("new_transformer")

    # DDP itself times its first ten steps, and waits for that.
    def test_a_resnet_over_the_back_end(self):
        self.assert_none(program(train_with_ddp, new="new_resnet"), 12, "0")

    def test_a_transformer_over_the_back_end(self):
        self.assert_none(program(train_with_ddp, new="new_transformer"), 12, "0")


class AgreesWithTorch(Case):
    def test_packed_sequences_and_dataclasses_are_moved(self):
        self.succeeds(program(move_odd_batches))

    def test_the_programs_precision_is_kept_and_recorded(self):
        for precision, recorded in (("highest", "matmul ieee"), ("high", "matmul tf32")):
            out = self.folder / precision
            self.succeeds(program(choose_precision, out=str(out), precision=precision), LOCKSTEP_DOUBLE_CARD="h100")
            self.assertIn(recorded, summary(out)["environment"].get("float32", ""))
        self.assertNotEqual(digest(self.folder / "highest"), digest(self.folder / "high"))

    def test_a_search_for_the_batch_size_stops_no_run(self):
        for convolves, before, promises in ((True, True, True), (False, False, True), (True, False, False)):
            out = self.folder / f"{convolves}-{before}"
            output = self.succeeds(
                program(search_for_a_batch_size, out=str(out), convolves=convolves, before_the_run=before)
            )
            self.assertEqual((summary(out)["replayable"], "does not promise" not in output), (promises, promises))

    def test_advice_names_the_option_and_no_flag(self):
        output = self.fails_with("adaptive_avg_pool2d.*deterministic=False", program(pool_adaptively))
        self.assertNotIn("--no-deterministic", output)

    def test_slow_dropout_in_an_lstm_is_named(self):
        self.assertRegex(self.succeeds(program(make_lstm, dropout=0.5)), "note: memory has dropout between its layers")
        self.assertNotIn("note:", self.succeeds(program(make_lstm, dropout=0)))

    def test_no_handler_gets_an_update_from_gradients_that_never_came(self):
        sound = self.succeeds(launch(2, "nccl") + program(save_in_a_handler, tell_steps=True))
        command = launch(2, "nccl") + program(save_in_a_handler, tell_steps=False)
        output, status = self.finish(self.start(command, LOCKSTEP_DOUBLE_INJECT="nccl-error:10"))
        saved = re.findall("weights .*", output)
        self.assertLessEqual(set(saved), set(sound.splitlines()), output)
        if len(saved) < 2:
            self.assertNotEqual(status, 0)
            self.assertIn("injected error", output)


if __name__ == "__main__":
    main()
