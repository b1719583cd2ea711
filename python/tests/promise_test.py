"""Ordinary code trains as its author meant, or loses the promise by name, or is stopped."""

import copy
import itertools
import json
import os
import random
import re
import resource
import sys
from pathlib import Path

import numpy
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

import lockstep
from programs_for_test import Case, digest, launch, main, program, say, torchrun

X = torch.randn(32, 4, generator=torch.Generator().manual_seed(1))
SHARED_GENERATOR = numpy.random.default_rng()


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def square(model, x):
    return model(x).square().mean()


def train(out, model=None, data=X, loss_of=square, replicas=2, before=None, options=None, **steps):
    torch.manual_seed(0)
    model = model() if model else nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with lockstep.Run(model, optimizer, replicas=replicas, out=out, quiet=True, **(options or {})) as run:
        for step in run.steps(data, **{"batch_size": 4} | steps):
            if before:
                before(step)
            for x in step:
                run.backward(loss_of(model, x))
            optimizer.step()
    return model


class Augmented:
    """Owns generators of all kinds, none of them seeded, and uses a global one."""

    def __init__(self):
        self.transforms = [random.Random(), numpy.random.RandomState()]
        self.strength = 1

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        plain, legacy = self.transforms
        noise = plain.random() + legacy.rand() + SHARED_GENERATOR.normal()
        return X[row] + self.strength * noise


def scale_by_a_long_sum(rows):
    return torch.stack(rows) * torch.rand(1 << 20).sum() / (1 << 19)


class Noisy(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.generator = torch.Generator()
        self.generator.seed()

    def forward(self, x):
        return super().forward(x) + torch.rand(4, generator=self.generator)


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) / self.calls


class Rotary(nn.Linear):
    """As dynamic RoPE does, it rescales a buffer at the first input that is longer than any before."""

    def __init__(self):
        super().__init__(4, 4)
        self.longest, self.length = 8, 8
        self.register_buffer("frequency", torch.ones(()), persistent=False)

    def forward(self, x):
        if self.length > self.longest:
            self.longest = self.length
            self.register_buffer("frequency", torch.tensor(8 / self.length), persistent=False)
        return super().forward(x) * self.frequency


class Cached(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("cache", torch.arange(2.0), persistent=False)

    def forward(self, x):
        if len(self.cache) < len(x):
            self.cache = torch.arange(float(len(x)))
        return super().forward(x) + self.cache[: len(x), None]


class Centering(nn.Linear):
    def __init__(self, reads=True):
        super().__init__(4, 4)
        self.reads = reads
        self.register_buffer("mean", torch.zeros(4))

    def forward(self, x):
        self.mean.lerp_(x.mean(0), 0.5)
        return super().forward(x - self.mean * self.reads)


class OneProcess(Case):
    def setUp(self):
        super().setUp()
        self.out, self.other = self.folder / "run", self.folder / "other"

    def disclaims(self, pattern, **options):
        train(self.out, **options)
        self.assertFalse(summary(self.out)["replayable"])
        self.assertRegex(summary(self.out)["disclaimer"], pattern)

    def begin(self, model, optimizer=None, **options):
        optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1)
        return lockstep.Run(model, optimizer, **{"replicas": 2, "out": self.out, "quiet": True} | options)

    def test_generators_that_the_data_set_and_the_module_own_are_seeded(self):
        train(self.out, Noisy, Augmented())
        train(self.other, Noisy, Augmented(), num_workers=2)
        self.assertEqual(digest(self.out), digest(self.other))
        self.assertTrue(summary(self.out)["replayable"])

    def test_workers_follow_a_change_of_the_data_set(self):
        for out, workers in ((self.out, 0), (self.other, 1)):
            data = Augmented()
            train(
                out,
                data=data,
                epochs=2,
                num_workers=workers,
                before=lambda step, data=data: setattr(data, "strength", step.epoch),
            )
        self.assertEqual(digest(self.out), digest(self.other))

    def test_workers_change_no_bit_with_several_threads(self):
        for out, workers in ((self.out, 0), (self.other, 1)):
            train(out, data=list(X), collate_fn=scale_by_a_long_sum, num_workers=workers, options={"threads": 2})
        self.assertEqual(digest(self.out), digest(self.other))

    def test_a_counter_in_the_module_is_named(self):
        self.disclaims("computed twice in step 2.*`the module.calls`", model=Counting)

    def test_a_generator_in_the_loop_ends_the_promise(self):
        generator = torch.Generator()
        self.disclaims("computed twice", loss_of=lambda model, x: square(model, x + torch.rand(4, generator=generator)))

    def test_a_stream_in_the_loop_is_named_and_loses_no_item(self):
        stream = iter(X.split(4))
        self.disclaims("reads from an iterator", loss_of=lambda model, _: square(model, next(stream)))

    def test_a_rotary_length_is_named_however_late_it_grows(self):
        model = Rotary()
        self.disclaims(
            "longest changes", model=lambda: model, epochs=5, before=lambda step: setattr(model, "length", step.index)
        )

    def test_a_buffer_that_is_read_ties_the_bits_to_the_strategy(self):
        for strategy in ("ddp", "horovod"):
            train(out := self.folder / strategy, Centering, options={"strategy": strategy})
            self.assertEqual((summary(out)["replayable"], summary(out)["tied_strategy"]), (False, strategy))
            train(
                out := self.folder / f"unread {strategy}",
                lambda: Centering(reads=False),
                options={"strategy": strategy},
            )
            self.assertTrue(summary(out)["replayable"])

    def test_the_self_test_adds_one_turn_to_a_thousand_steps(self):
        turns = []
        train(self.out, data=8000, loss_of=lambda model, rows: turns.append(None) or square(model, X[rows % 32]))
        self.assertEqual(len(turns), 2 * 1000 + 1)
        self.assertTrue(summary(self.out)["replayable"])

    def test_a_cache_may_grow(self):
        train(self.out, Cached)
        self.assertTrue(summary(self.out)["replayable"])

    def test_reentrant_checkpoints_may_share_a_layer(self):
        def twice(model, x):
            inner = checkpoint(model, x.requires_grad_(), use_reentrant=True)
            return model(checkpoint(model, inner, use_reentrant=True)).square().mean()

        plain = train(self.other, loss_of=lambda model, x: square(model, model(model(x))))
        torch.testing.assert_close(train(self.out, loss_of=twice).state_dict(), plain.state_dict())

    def test_a_step_without_labels_changes_nothing(self):
        model = nn.Linear(4, 4)
        optimizer = torch.optim.AdamW(model.parameters())
        with self.begin(model, optimizer) as run:
            for step in run.steps(X, batch_size=4):
                before = model.weight.clone()
                for x in step:
                    labels = torch.full((4,), -100 if step.index == 2 else 1)
                    run.backward(nn.functional.cross_entropy(model(x), labels), (labels >= 0).sum())
                optimizer.step()
                self.assertEqual(model.weight.equal(before), step.index == 2)

    def test_a_huge_count_takes_no_memory(self):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for count in (10**8, 10**9):
            with self.begin(model := nn.Linear(4, 4), out=self.folder / str(count)) as run:
                for step in run.steps(count):
                    for rows in step:
                        run.backward(square(model, X[rows % 32]))
                    break
        self.assertLess(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before, 200_000)

    def test_gradients_are_out_of_reach_inside_the_loop(self):
        for index, touch in enumerate([
            lambda model: nn.utils.clip_grad_norm_(model.parameters(), 1e-6),
            lambda model: nn.utils.clip_grad_value_(model.parameters(), 1e-6),
            lambda model: model.weight.grad.norm(),
            lambda model: model.weight.grad.data.mul_(2),
            lambda model: setattr(model.weight, "grad", torch.ones(4, 4)),
        ]):  # fmt: skip
            model = nn.Linear(4, 4)
            with self.subTest(index), self.assertRaisesRegex(RuntimeError, "(?s)inside the loop.*after that loop"):
                with self.begin(model, out=self.folder / str(index)) as run:
                    for step in run.steps(X):
                        for x in step:
                            model.zero_grad(set_to_none=False)
                            run.backward(square(model, x))
                            touch(model)

    def test_a_model_outside_the_module_is_refused(self):
        model, critic = nn.Linear(4, 4), nn.Linear(4, 1)
        optimizer = torch.optim.SGD(critic.parameters())
        with self.assertRaisesRegex(lockstep.Error, "outside the Run's module"), self.begin(model) as run:
            for step in run.steps(X):
                for x in step:
                    run.backward(critic(model(x)).mean())
                optimizer.step()

    def test_each_pass_draws_and_logs_its_own_but_a_line_search_repeats(self):
        model = nn.Linear(4, 4)
        optimizer = torch.optim.LBFGS(model.parameters(), max_iter=3)
        with self.begin(model, optimizer) as run:
            for step in run.steps(X, batch_size=16):
                draws, losses = [], []

                def loop(step=step, draws=draws, losses=losses):
                    for x in step:
                        draw = torch.rand(()).item(), random.random()
                        run.backward(square(model, x) + draw[0])
                    draws.append(draw)
                    losses.append(step.loss())
                    return losses[-1]

                loop()
                loop()
                optimizer.step(loop)
        self.assertEqual((len(set(draws[:3])), len(set(draws[2:]))), (3, 1))
        self.assertGreater(len(draws), 3)
        logged = json.loads((self.out / "steps.jsonl").read_text())
        self.assertEqual([logged["pass_1_loss"], logged["pass_2_loss"], logged["loss"]], [*losses[:2], losses[-1]])

    def test_sync_batchnorm_is_refused_where_replicas_share_a_process(self):
        with self.assertRaisesRegex(lockstep.Error, "SyncBatchNorm needs a process for each replica"):
            self.begin(nn.SyncBatchNorm(4))

    def test_a_list_of_optimizers_and_an_evaluations_loss(self):
        model = nn.Linear(4, 4)
        optimizers = [torch.optim.Adam([parameter]) for parameter in model.parameters()]
        with lockstep.Run(model, optimizers, out=self.folder / "run", quiet=True) as run:
            for step in run.steps(X):
                for x in step:
                    run.backward(square(model, x))
                figures = run.evaluate(X, lambda x: {"loss": square(model, x)})
        self.assertEqual(json.loads((self.folder / "run/metrics.jsonl").read_text())["test_loss"], figures["loss"])
        self.assertEqual(summary(self.folder / "run")["settings"]["kept"], "optimizer, optimizer1")

    def test_a_prediction_needs_a_row_for_each_sample(self):
        with self.assertRaisesRegex(lockstep.Error, "a row for each"), self.begin(model := nn.Linear(4, 4)) as run:
            run.predict(X, lambda x: model(x).mean())


def measure_on_three_processes(out):
    torch.manual_seed(0)
    model, seen, total = nn.Linear(4, 1), [], 0
    with lockstep.Run(model, torch.optim.SGD(model.parameters()), replicas=3, out=out) as run:
        scores, more = run.predict(
            X, lambda x: (x * 2, {"array": x.numpy(), "text": [str(row) for row in x]}), batch_size=5
        )
        assert scores.equal(X * 2) and (more["array"] == X.numpy()).all() and more["text"] == [str(row) for row in X]

        def add(x):
            nonlocal total
            total += len(x)
            return {}

        run.evaluate(X, lambda x: seen.append(x) or {}, batch_size=5)
        run.evaluate(X, add, batch_size=20)
        assert torch.cat(seen).equal(X) and total == len(X)
        say(f"rank {run.rank} has all")
        run.evaluate(X, lambda x: seen.append(x) or {} if x.equal(X[30:]) else {}, batch_size=5)


def synchronize(out):
    torch.manual_seed(0)
    whole = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
    model = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole))
    optimizers = [torch.optim.SGD(one.parameters(), 0.1) for one in (model, whole)]
    with lockstep.Run(model, optimizers[0], replicas=2, out=out) as run:
        for step in run.steps(X, batch_size=16, epochs=4):
            for x in step:
                run.backward(square(model, x))
            whole.zero_grad()
            square(whole, X).backward()
            for optimizer in optimizers:
                optimizer.step()
    torch.testing.assert_close(model.state_dict(), whole.state_dict())


def gather_over_processes(out):
    import torch.distributed.nn

    dist.init_process_group("gloo")
    train(out, loss_of=lambda model, x: torch.cat(torch.distributed.nn.all_gather(model(x))).square().mean())
    dist.destroy_process_group()


def split_unseeded(out):
    train(out, data=X[random.sample(range(32), 16)])


def count_steps():
    model, count = nn.Linear(4, 4), itertools.count(1)
    optimizer = torch.optim.SGD(model.parameters())
    with lockstep.Run(model, optimizer, replicas=2) as run:
        for step in run.steps(X, batch_size=4, epochs=1000):
            optimizer.param_groups[0]["lr"] = next(count) / 100
            for x in step:
                run.backward(square(model, x))
            optimizer.step()


def thaw_on_one_rank(out):
    model = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 4))
    thaws = os.environ["RANK"] == "1"
    train(out, lambda: model, before=lambda step: model[0].requires_grad_(thaws and step.index >= 2))


class SeveralProcesses(Case):
    def setUp(self):
        super().setUp()
        self.out = str(self.folder / "run")

    def test_no_metric_sees_only_one_ranks_share(self):
        output = self.fails_with(
            "changes `seen`.*run.predict", launch(3) + program(measure_on_three_processes, out=self.out)
        )
        self.assertEqual(output.count("has all"), 3, output)

    def test_sync_batchnorm_normalizes_all_replicas_as_one_batch(self):
        self.succeeds(launch(2) + program(synchronize, out=self.out))
        self.assertTrue(summary(self.out)["replayable"])

    def test_a_collective_in_the_loop_is_named(self):
        self.succeeds(torchrun(2) + program(gather_over_processes, out=self.out))
        self.assertRegex(summary(self.out)["disclaimer"], "calls c10d::allgather")

    def test_a_rank_that_thaws_alone_is_named(self):
        command = [*launch(2), *program(thaw_on_one_rank, out=str(self.folder / "run"))]
        self.fails_with(r"rank 1 on \S+: in the thawing of 2 parameters, from 0.weight", command)

    def test_ranks_with_other_data_are_refused(self):
        self.fails_with("checksum of the data.*seed whatever splits", launch(2) + program(split_unseeded, out=self.out))

    def test_check_finds_a_counter_that_starts_over(self):
        output, status = self.finish(self.start(["lockstep", "check", "--", *program(count_steps)]))
        self.assertEqual(status, 1, output)
        self.assertRegex(output, "(?s)across a kill.*step 7")

    def test_check_says_why_a_program_stops(self):
        output, status = self.finish(self.start(["lockstep", "check", "--", "sh", "-c", "echo no data; exit 1"]))
        self.assertEqual(status, 2, output)
        self.assertRegex(output, "(?s)without making a Run.*no data")

    def test_the_readmes_example_and_its_check(self):
        readme = Path("README.md").read_text()
        (self.folder / "train.py").write_text(re.search("```python\n(.*?)```", readme, re.DOTALL)[1])
        (check,) = re.findall("^lockstep check .*?(?= +#)", readme, re.MULTILINE)
        typed = ["env", f"--chdir={self.folder}", "sh", "-c"]
        self.assertIn("same bits", self.succeeds([*typed, check]))
        self.assertEqual([path.name for path in self.folder.iterdir()], ["train.py"])
        self.succeeds([*typed, f"{sys.executable} train.py"])
        self.assertTrue(summary(self.folder / "runs/mine")["replayable"])


if __name__ == "__main__":
    main()
