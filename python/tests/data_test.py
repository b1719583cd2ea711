"""max_steps, samplers, streams, step.gather and frozen weights."""

import json
import os
import random
import shutil
import signal
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import BatchSampler, IterableDataset, TensorDataset, WeightedRandomSampler

import lockstep
from programs_for_test import Case, digest, launch, main, program, records, say

ROWS = 50


def sample(row):
    return torch.tensor([row / ROWS, (row % 7) / 7]), torch.tensor([float(row % 3)]), row


def table():
    return TensorDataset(*(torch.stack([torch.as_tensor(sample(row)[k]) for row in range(ROWS)]) for k in range(3)))


class Plain(IterableDataset):
    """Shuffled by a global generator, as many streams are."""

    def __iter__(self):
        return map(sample, random.sample(range(ROWS), ROWS))


class Sharded(IterableDataset):
    """Has shards of unequal lengths, and says which rows it reads."""

    num_shards = 4

    def __init__(self, rows=range(ROWS), exact=True):
        self.rows, self.exact, self.start, self.done = rows, exact, 0, 0

    def shard(self, num_shards, index):
        return Sharded(self.rows[[0, 5, 20, 30][index] : [5, 20, 30, ROWS][index]], self.exact)

    def state_dict(self):
        return {"done": self.done + (not self.exact)}

    def load_state_dict(self, state):
        self.start = state["done"]

    def __iter__(self):
        for done in range(self.start + 1, len(self.rows) + 1):
            self.done = done
            say(f"read {os.environ.get('RANK', 0)} {self.rows[self.done - 1]}")
            yield sample(self.rows[self.done - 1])


class Buckets:
    """Has batches of varying size and number, no length, and counts its epochs itself."""

    def __init__(self):
        self.epoch = 0

    def __iter__(self):
        self.epoch += 1
        rows = torch.randperm(ROWS).tolist()
        while rows:
            size = random.randint(1, 2 + 2 * self.epoch)
            yield rows[:size]
            del rows[:size]


def data_options(kind):
    weighted = WeightedRandomSampler([row % 2 for row in range(ROWS)], 30)
    return {
        "table": {"dataset": table(), "batch_size": 2},
        "weighted": {"dataset": table(), "batch_size": 2, "sampler": weighted},
        "batch_sampler": {"dataset": table(), "batch_sampler": BatchSampler(range(ROWS), 3, drop_last=False)},
        "buckets": {"dataset": table(), "batch_sampler": Buckets()},
        "plain": {"dataset": Plain(), "batch_size": 3},
        "sharded": {"dataset": Sharded(), "batch_size": 3},
        "inexact": {"dataset": Sharded(exact=False), "batch_size": 3},
    }[kind]


def train(out, kinds, die_at=None, how="KILL", **lengths):
    for kind in kinds:
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 8), nn.Dropout(0.2), nn.Linear(8, 1))
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        with lockstep.Run(model, optimizer, replicas=4, out=f"{out}/{kind}", checkpoint_every=3) as run:
            for step in run.steps(**data_options(kind), **(lengths or {"epochs": 3})):
                scale = 1 + torch.rand(())
                for x, y, _ in step:
                    run.backward(scale * (model(x) - y).square().mean())
                    run.log("y", y.mean())
                optimizer.step()
                if step.index == die_at:
                    os.kill(os.getpid(), signal.Signals[f"SIG{how}"])


def mean_of_an_epoch(out, kind):
    """Under a learning rate of 0, an epoch's loss is the mean over the samples that count."""
    model = nn.Linear(1, 1)
    with lockstep.Run(model, torch.optim.SGD(model.parameters(), lr=0), replicas=4, out=out) as run:
        for step in run.steps(**data_options(kind)):
            for *_, rows in step:
                run.backward(rows.double().square().mean() + 0 * model.bias.sum())


class Unseeded(IterableDataset):
    def __iter__(self):
        return (torch.tensor([random.SystemRandom().random()]) for _ in range(ROWS))


def unseeded(out):
    model = nn.Linear(1, 1)
    with lockstep.Run(model, torch.optim.SGD(model.parameters()), replicas=2, out=out) as run:
        for step in run.steps(Unseeded()):
            for x in step:
                run.backward(model(x).sum())


def contrast(out, dropout):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8) if dropout else nn.Identity(), nn.Dropout(dropout))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def loss_of(rows):
        return nn.functional.cross_entropy(rows @ rows.T, torch.arange(len(rows)))

    with lockstep.Run(model, optimizer, replicas=4, out=out) as run:
        for step in run.steps(table(), batch_size=3, max_steps=4):
            parts, inputs = step.gather(lambda batch: model(batch[0])), step.gather(lambda batch: batch[0])
            for x, *_ in step:
                own = model(x)
                assert torch.equal(own, parts[step.replica])
                run.backward(4 * loss_of(torch.cat([*parts[: step.replica], own, *parts[step.replica + 1 :]])))
            if not dropout:
                whole = torch.autograd.grad(loss_of(model(torch.cat(inputs))), model[0].weight)
                torch.testing.assert_close(model[0].weight.grad, whole[0])
            optimizer.step()


def adapt(out, max_steps, changes_at=None):
    model = nn.Sequential(nn.Linear(2, 512), nn.Linear(512, 512, bias=False), nn.Linear(512, 1))
    for parameter in model.parameters():
        parameter.detach().copy_(torch.arange(parameter.numel()).view_as(parameter) % 5 / 512)
    model[1].requires_grad_(False)
    optimizer = torch.optim.SGD(model[2].parameters(), lr=0.001)
    with lockstep.Run(model, optimizer, replicas=2, out=out, checkpoint_every=1, keep_checkpoints=2) as run:
        for step in run.steps(table(), batch_size=2, max_steps=max_steps):
            for x, y, _ in step:
                run.backward((model(x) - y).square().mean())
            optimizer.step()
            if step.index == changes_at:
                model[1].weight.data.mul_(0.5)


class Data(Case):
    def assert_same(self, one, other):
        self.assertEqual(digest(one), digest(other))
        self.assertEqual(records(one / "steps.jsonl"), records(other / "steps.jsonl"))
        epochs = [[(line["steps"], line["loss"]) for line in records(run / "metrics.jsonl")] for run in (one, other)]
        self.assertEqual(*epochs)
        self.assertTrue(json.loads((other / "summary.json").read_text())["replayable"])

    def test_samplers_and_streams_give_the_same_bits_on_any_placement(self):
        kinds = ["weighted", "batch_sampler", "buckets", "plain", "sharded"]
        self.succeeds(program(train, out=f"{self.folder}/1", kinds=kinds))
        self.succeeds(launch(3) + program(train, out=f"{self.folder}/3", kinds=kinds))
        self.succeeds(program(train, out=f"{self.folder}/w", kinds=kinds, epochs=3, num_workers=1))
        for kind in kinds:
            with self.subTest(kind):
                self.assert_same(self.folder / "1" / kind, self.folder / "3" / kind)
                self.assert_same(self.folder / "1" / kind, self.folder / "w" / kind)

    def test_they_resume_on_another_placement(self):
        kinds = ["buckets", "plain", "sharded", "inexact"]
        self.succeeds(program(train, out=f"{self.folder}/whole", kinds=kinds))
        for kind, how in zip(kinds, ["KILL", "TERM", "KILL", "KILL"], strict=True):
            self.fails_with("", program(train, out=f"{self.folder}/cut", kinds=[kind], die_at=10, how=how))
        output = self.succeeds(launch(2) + program(train, out=f"{self.folder}/cut", kinds=kinds))
        self.assertEqual(output.count("resuming"), 4)
        self.assertEqual(output.count("state_dict is not exact"), 1)
        for kind in kinds:
            with self.subTest(kind):
                self.assert_same(self.folder / "whole" / kind, self.folder / "cut" / kind)

    def test_a_resume_reads_only_its_own_shares_from_where_they_stood(self):
        self.succeeds(program(train, out=str(self.folder), kinds=["sharded"], max_steps=2))
        output = self.succeeds(launch(2) + program(train, out=str(self.folder), kinds=["sharded"], max_steps=3))
        reads = {tuple(map(int, line.split()[1:])) for line in output.splitlines() if line.startswith("read ")}
        # It repeats step 2 to prove itself, and looks one step ahead. Rows 5 to 7 stand in for the share that ran out.
        self.assertEqual({row for rank, row in reads if rank == 0}, {3, 4, *range(5, 17)})
        self.assertEqual({row for rank, row in reads if rank == 1}, {*range(23, 30), *range(33, 42)})

    def test_an_epoch_counts_each_sample_once(self):
        for kind in ("batch_sampler", "plain", "sharded"):
            with self.subTest(kind):
                self.succeeds(program(mean_of_an_epoch, out=f"{self.folder}/{kind}", kind=kind))
                (epoch,) = records(self.folder / kind / "metrics.jsonl")
                self.assertAlmostEqual(epoch["loss"], sum(row**2 for row in range(ROWS)) / ROWS)
                self.assertAlmostEqual(epoch["samples_per_second"] * epoch["seconds"], ROWS)

    def test_a_stream_that_differs_between_ranks_is_refused(self):
        self.fails_with("gives the ranks different samples", launch(2) + program(unseeded, out=str(self.folder)))

    def test_max_steps_can_be_raised_and_not_lowered(self):
        kinds = ["table", "plain"]
        self.succeeds(program(train, out=f"{self.folder}/whole", kinds=kinds, max_steps=11))
        for steps in (4, 4, 11):
            self.succeeds(program(train, out=f"{self.folder}/raised", kinds=kinds, max_steps=steps))
        for kind in kinds:
            self.assert_same(self.folder / "whole" / kind, self.folder / "raised" / kind)
        self.assertEqual([line["steps"] for line in records(self.folder / "raised/table/metrics.jsonl")], [7, 4])
        self.fails_with("max_steps = 9", program(train, out=f"{self.folder}/raised", kinds=kinds, max_steps=9))

    def test_gather_gives_the_gradient_of_the_whole_batch(self):
        self.succeeds(program(contrast, out=str(self.folder), dropout=0))

    def test_gather_has_the_numbers_of_the_next_pass_on_any_placement(self):
        self.succeeds(program(contrast, out=f"{self.folder}/1", dropout=0.3))
        self.succeeds(launch(3, "mpi") + program(contrast, out=f"{self.folder}/3", dropout=0.3))
        self.assert_same(self.folder / "1", self.folder / "3")

    def test_a_stored_folder_with_frozen_weights_resumes(self):
        shutil.unpack_archive(Path(__file__).with_name("frozen_v2.tar.xz"), self.folder)
        self.assertIn("after step 4", self.succeeds(program(adapt, out=f"{self.folder}/run", max_steps=6)))
        self.assertEqual(len(records(self.folder / "run/steps.jsonl")), 6)

    def test_frozen_weights_are_stored_once(self):
        whole, cut = self.folder / "whole", self.folder / "cut"
        self.succeeds(program(adapt, out=str(whole), max_steps=8, changes_at=1))
        (frozen,) = whole.glob("checkpoints/frozen-*")
        self.assertGreater(frozen.stat().st_size, 1 << 20)
        self.assertLess(max(file.stat().st_size for file in whole.glob("checkpoints/step-*")), 20_000)
        self.succeeds(program(adapt, out=str(cut), max_steps=4, changes_at=1))
        self.succeeds(launch(2) + program(adapt, out=str(cut), max_steps=8, changes_at=1))
        self.assert_same(whole, cut)
        self.succeeds(["lockstep", "verify", cut, "--steps=8:8", "--", *program(adapt, out="", max_steps=8)])
        frozen.write_bytes(frozen.read_bytes()[:-1] + b"x")
        self.fails_with("lacks one of its parts.*is damaged", program(adapt, out=str(whole), max_steps=9))


if __name__ == "__main__":
    main()
