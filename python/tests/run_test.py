"""lockstep.Run gives the same bits however it is placed or interrupted."""

import json
import os
import random
import signal
import time
from pathlib import Path

import numpy
import torch
from torch import nn

import lockstep
from programs_for_test import Case, digest, launch, main, program, torchrun

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
FAST_COMM = "nccl" if DEVICE == "cuda" else "mpi"
ELASTIC = ["lockstep", "launch", "--elastic", "--nproc-per-node=3", "--"]


class Sentences(torch.utils.data.Dataset):
    """Of many lengths, and changed by all three kinds of random numbers."""

    def __len__(self):
        return 50

    def __getitem__(self, index):
        words = (torch.arange(3 + index % 4) + index + random.randrange(2) + numpy.random.randint(2)) % 11
        return words.flip(0) if torch.rand(()) < 0.5 else words


def pad(sentences):
    return {"words": nn.utils.rnn.pad_sequence(sentences, batch_first=True, padding_value=11)}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm, self.head = nn.Embedding(12, 8), nn.BatchNorm1d(8), nn.Linear(8, 12)
        self.head.weight = self.embedding.weight
        self.rare, self.unused = nn.Linear(8, 8), nn.Linear(2, 2)
        self.register_buffer("average", torch.zeros(8))
        self.register_buffer("scratch", torch.ones(2, dtype=torch.complex64), persistent=False)

    def forward(self, words):
        x = nn.functional.dropout(self.norm(self.embedding(words).flatten(0, 1)), 0.2, self.training)
        if self.training:
            self.average = 0.9 * self.average + 0.1 * x.detach().mean(0)
            x = self.rare(x) if random.random() < 0.3 else x * (1 + numpy.random.rand() / 10)
        return self.head(x - self.average)


def loss_of(model, batch):
    with torch.autocast("cpu", torch.bfloat16):
        return nn.functional.cross_entropy(model(batch["words"]), batch["words"].flatten(), ignore_index=11)


def train(out, workers=0, kill_at=None, pause_at=None, strategy="ddp", wrong_at=None, epochs=3, **options):
    torch.manual_seed(0)
    model = Net()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [4, 9], 0.5)
    best = {"loss": float("inf")}
    options = {"replicas": 3, "checkpoint_every": 2, "strategy": strategy, "device": DEVICE} | options
    run = lockstep.Run(model, optimizer, out=out, state={"scheduler": scheduler, "best": best}, **options)
    for step in run.steps(Sentences(), batch_size=5, epochs=epochs, collate_fn=pad, num_workers=workers):
        for batch in step:
            error = 1e-3 * (step.index == wrong_at and run.rank == 1 and not Path(out, "changes.jsonl").exists())
            run.backward(loss_of(model, batch) + error, weight=(batch["words"] != 11).sum())
            run.log("replica", step.replica)
            if step.index == kill_at and step.replica == 2 and run.rank == 2:
                os.kill(os.getpid(), signal.SIGKILL)
        run.log("norm", nn.utils.clip_grad_norm_(model.parameters(), 0.5))
        run.log("draw", random.random() + numpy.random.rand() + torch.rand(()))
        optimizer.step()
        scheduler.step()
        best["loss"] = min(best["loss"], step.loss())
        if step.ends_epoch:
            run.evaluate(Sentences(), lambda batch: {"test_loss": loss_of(model, batch)}, batch_size=8, collate_fn=pad)
        if os.path.exists(os.environ.get("TEST_SLOW_WHILE", "")):
            time.sleep(0.03)
        if step.index == pause_at:
            Path(f"{out}.paused").write_text("now")
            time.sleep(2)
    run.log("best", best["loss"])
    run.finish()


def train_compiled(out):
    torch.manual_seed(0)
    model = torch.compile(
        nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1)),
        backend=os.environ.get("TEST_COMPILER", "aot_eager"),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    with lockstep.Run(model, optimizer, replicas=2, out=out) as run:
        for step in run.steps(torch.utils.data.TensorDataset(torch.randn(32, 4)), batch_size=4):
            for (x,) in step:
                run.backward(model(x).square().mean())
            optimizer.step()


def fail_on_one_rank(out, how):
    model = nn.Linear(2, 1)
    run = lockstep.Run(model, torch.optim.SGD(model.parameters()), replicas=2, out=out)
    if how == "dawdle":
        Path(f"{out}.{run.rank}").write_text(str(os.getpid()))
        time.sleep(5 * run.rank)
    for step in run.steps(8, batch_size=1):
        for _ in step:
            if how == "raise" and run.rank == 1:
                raise KeyError("a mistake of the user's")
            run.backward(model(torch.ones(2)).sum())
    run.finish()


def logs(run):
    figures = json.loads(Path(run, "summary.json").read_text())["figures"]
    return digest(run), Path(run, "steps.jsonl").read_text(), figures


class SameBits(Case):
    def setUp(self):
        super().setUp()
        self.out = str(self.folder / "run")

    def expected(self, cache={}, **options):  # noqa: B006
        if repr(options) not in cache:
            self.assertIn("epoch 3/3", self.succeeds(program(train, out=f"{self.out}.alone", **options)))
            cache[repr(options)] = logs(f"{self.out}.alone")
        return cache[repr(options)]

    def test_on_two_processes_with_loader_workers(self):
        self.succeeds(launch(2) + program(train, out=self.out, workers=1))
        self.assertEqual(logs(self.out), self.expected())

    def test_after_a_kill_on_other_processes(self):
        self.fails_with("rank 2 .*died", launch(3, FAST_COMM) + program(train, out=self.out, kill_at=5))
        self.assertIn("after step 4", self.succeeds(torchrun(2) + program(train, out=self.out), LOCKSTEP_COMM="mpi"))
        self.assertEqual(logs(self.out), self.expected())

    def test_with_each_replicas_own_buffers(self):
        self.succeeds(launch(2, FAST_COMM) + program(train, out=self.out, strategy="horovod"))
        self.assertEqual(logs(self.out), self.expected(strategy="horovod"))
        self.assertNotEqual(logs(self.out), self.expected())

    def test_after_ctrl_c_to_the_rank_and_its_loader(self):
        process = self.start(program(train, out=self.out, workers=1, pause_at=2))
        self.await_file(Path(f"{self.out}.paused"))
        os.killpg(process.pid, signal.SIGINT)
        output, status = self.finish(process)
        self.assertRegex(output, "(?s)stopped. Start the program again.*KeyboardInterrupt")
        self.assertEqual(status, -signal.SIGINT)
        self.assertIn("resuming", self.succeeds(program(train, out=self.out)))
        self.assertEqual(logs(self.out), self.expected())

    def test_a_replay_finds_a_rank_that_computed_wrongly(self):
        self.succeeds(launch(2) + program(train, out=self.out, wrong_at=6))
        verify, again = ["lockstep", "verify", self.out], ["--", *program(train, out=self.out)]
        self.fails_with("differs: step 7 had the loss", verify + again)
        self.assertIn("verified: steps 9 to 12", self.succeeds([*verify, "--steps=9:", *again]))

    def test_an_elastic_run_loses_a_worker_and_gets_a_new_one(self):
        slow = Path(f"{self.out}.slow")
        slow.touch()
        options = {"strategy": "horovod", "epochs": 1_000_000}
        launcher = self.start(
            [*ELASTIC, *program(train, out=self.out, kill_at=5, workers=1, **options)], TEST_SLOW_WHILE=str(slow)
        )
        changes = self.await_file(Path(self.out, "changes.jsonl"))
        newcomer = self.start(["lockstep", "join", self.out, "--", *program(train, out="unused", **options)])
        self.await_file(changes, '"joined"')
        self.await_file(
            Path(self.out, "steps.jsonl"), f'"step":{json.loads(changes.read_text().splitlines()[1])["step"] + 5},'
        )
        launcher.terminate()
        self.assertEqual([self.finish(one)[1] for one in (launcher, newcomer)], [128 + signal.SIGTERM] * 2)
        self.assertEqual([json.loads(line)["event"] for line in changes.read_text().splitlines()], ["died", "joined"])
        again = program(train, out=self.out, **options)
        self.assertIn("verified: steps 1 to", self.succeeds(["lockstep", "verify", self.out, "--", *again]))

    def test_an_audit_drops_a_rank_that_computes_wrongly(self):
        output = self.succeeds([*ELASTIC, *program(train, out=self.out, wrong_at=6, audit=0.5)])
        self.assertRegex(output, "rank 1 on .* computed replica 1 of step 7 wrongly")
        self.assertEqual(logs(self.out), self.expected())

    def test_of_a_compiled_module(self):
        self.succeeds(program(train_compiled, out=self.out))
        self.succeeds(launch(2) + program(train_compiled, out=f"{self.out}.2"))
        self.assertIn("same bits", self.succeeds(["lockstep", "diff", self.out, f"{self.out}.2"]))
        self.assertNotIn(b"_orig_mod", Path(self.out, "model.safetensors").read_bytes())

    def test_one_ranks_exception_is_named_on_the_others(self):
        command = launch(2) + program(fail_on_one_rank, out=self.out, how="raise")
        self.fails_with("lockstep.Error: rank 1 .*raised KeyError", command)
        self.assertRegex(Path(self.out, "summary.json").read_text(), '(?s)"failed".*a mistake')

    def test_ctrl_c_ends_the_wait_for_a_slow_rank(self):
        process = self.start(launch(2) + program(fail_on_one_rank, out=self.out, how="dawdle"))
        waiting = int(self.await_file(Path(f"{self.out}.0")).read_text())
        self.await_file(Path(f"{self.out}.1"))
        time.sleep(0.5)
        os.kill(waiting, signal.SIGINT)
        self.assertRegex(self.finish(process)[0], "rank 0 .*raised KeyboardInterrupt")


if __name__ == "__main__":
    main()
