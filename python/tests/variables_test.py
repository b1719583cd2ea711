"""A resume brings back the numbers that a loop trains by, and leaves the program's other variables alone."""

import contextlib
import json
import math
import sys
import weakref

import numpy as np
import torch
from torch import nn

import lockstep
from programs_for_test import Case, digest, main

DATA = torch.randn(16, 4, generator=torch.Generator().manual_seed(1))
LENGTH = {"batch_size": 2, "epochs": 4}  # Four steps an epoch.


class Killed(Exception):
    pass


@contextlib.contextmanager
def new_run(out):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.1), nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    with contextlib.suppress(Killed), lockstep.Run(model, optimizer, replicas=2, out=out, quiet=True) as run:
        yield model, optimizer, run


def take(step, run, model, optimizer, kill_at, scale=1):
    if step.index == kill_at:
        raise Killed
    for x in step:
        run.backward(model(x).square().mean() * scale)
    optimizer.step()


def annealing(out, kill_at=None, beta=0.0):
    with new_run(out) as (model, optimizer, run):
        steps = run.steps(DATA, **LENGTH)
        for step in steps:
            beta = min(1.0, beta + 0.05)
            take(step, run, model, optimizer, kill_at, beta)


def halving_on_a_plateau(out, kill_at=None):
    best = None
    with new_run(out) as (model, optimizer, run):
        for step in run.steps(DATA, **LENGTH):
            take(step, run, model, optimizer, kill_at)
            if step.ends_epoch:
                score = np.float32(step.epoch % 2)
                if best is None or score > best:
                    best = score
                else:
                    optimizer.param_groups[0]["lr"] /= 2


class Patience:
    def __init__(self):
        self.best, self.waited = torch.tensor(math.inf), 0

    def __call__(self, loss):
        self.waited = 0 if loss < self.best else self.waited + 1
        self.best = torch.min(self.best, loss)
        return self.waited == 2


def stopping_early(out, kill_at=None):
    is_over = Patience()
    with new_run(out) as (model, optimizer, run):
        for step in run.steps(DATA, **LENGTH):
            take(step, run, model, optimizer, kill_at)
            if step.ends_epoch and is_over(torch.tensor(1.0)):
                break


def switching_once(out, kill_at=None):
    switched, stage = False, 0
    with new_run(out) as (model, optimizer, run):
        for step in run.steps(DATA, **LENGTH):
            if not switched and step.index >= 2:
                model[1].forward, switched = torch.tanh, True
            if stage == 0 and step.index >= 3:
                model[0].forward, stage = torch.sin, 1
            take(step, run, model, optimizer, kill_at)


def adding_a_group_once(out, kill_at=None):
    is_added = False
    with new_run(out) as (model, optimizer, run):
        later = optimizer.param_groups[0]["params"].pop()
        for step in run.steps(DATA, **LENGTH):
            if not is_added and step.index >= 2:
                optimizer.add_param_group({"params": [later]})
                is_added = True
            take(step, run, model, optimizer, kill_at)


def reporting(out, kill_at=None):
    first, taken = None, 0
    with new_run(out) as (model, optimizer, run):
        for i, step in enumerate(run.steps(DATA, **LENGTH)):
            first = step.index if first is None else first
            taken += 1
            take(step, run, model, optimizer, kill_at)
            if i % 100 == 99:
                print(taken)
    return first, taken


def enumerating(out):
    with new_run(out) as (model, optimizer, run):
        for i, step in enumerate(run.steps(DATA, **LENGTH)):
            for x in step:
                run.backward(model(x).square().mean())
            if i % 3 == 0:
                optimizer.step()


class Shifted:
    def __init__(self):
        self.epoch, self.samples = 0, DATA

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        return self.samples[index] + self.epoch

    def set_epoch(self, epoch):
        self.epoch = epoch

    def resample(self):
        self.samples = torch.randn(16, 4)


def telling_the_data_its_epoch(out, kill_at=None):
    data = Shifted()
    with new_run(out) as (model, optimizer, run):
        for step in run.steps(data, **LENGTH):
            take(step, run, model, optimizer, kill_at)
            if step.ends_epoch:
                data.set_epoch(step.epoch + 1)


def resampling(out):
    data = Shifted()
    with new_run(out) as (model, optimizer, run):
        for step in run.steps(data, **LENGTH):
            take(step, run, model, optimizer, None)
            if step.ends_epoch:
                data.resample()


SCRIPT = """
import lockstep, torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters())
run = lockstep.Run(model, optimizer, replicas=2)
iteration = 0
def rate():
    return iteration / 1000
for step in run.steps(torch.randn(16, 4), batch_size=2, epochs=100):
    optimizer.param_groups[0]["lr"] = rate()
    for x in step:
        run.backward(model(x).square().mean())
    optimizer.step()
    iteration += 1
"""


def summary(run):
    return json.loads((run / "summary.json").read_text())


class Variables(Case):
    def comes_back(self, train):
        train(whole := self.folder / "whole")
        train(out := self.folder / "killed", kill_at=8)
        train(out)
        self.assertEqual(digest(out), digest(whole))
        self.assertTrue(summary(out)["replayable"])

    def test_an_annealed_weight(self):
        self.comes_back(annealing)

    def test_the_best_score_so_far(self):
        self.comes_back(halving_on_a_plateau)

    def test_the_patience_of_an_object(self):
        self.comes_back(stopping_early)

    def test_the_epoch_of_a_data_set(self):
        self.comes_back(telling_the_data_its_epoch)

    def test_a_set_up_that_is_done_once_is_done_again(self):
        self.comes_back(switching_once)

    def test_a_group_is_not_added_twice(self):
        self.comes_back(adding_a_group_once)

    def test_a_scripts_global_across_a_real_kill(self):
        (self.folder / "train.py").write_text(SCRIPT)
        self.assertIn("same bits", self.succeeds(["lockstep", "check", "--", sys.executable, self.folder / "train.py"]))

    def test_an_edited_first_value_is_refused(self):
        annealing(out := self.folder / "run", kill_at=7)
        with self.assertRaisesRegex(lockstep.Error, "The loss of step"):
            annealing(out, beta=0.5)

    def test_what_only_reports_starts_over(self):
        reporting(out := self.folder / "run", kill_at=8)
        self.assertEqual(reporting(out), (8, 8))
        self.assertTrue(summary(out)["replayable"])

    def test_training_by_enumerate_ends_the_promise(self):
        enumerating(out := self.folder / "run")
        self.assertRegex(summary(out)["disclaimer"], "`i`.*step.index")

    def test_resampling_the_data_ends_the_promise(self):
        resampling(out := self.folder / "run")
        self.assertRegex(summary(out)["disclaimer"], "`data.resample`")

    def test_no_tensor_of_the_loop_is_kept_alive(self):
        activation = torch.zeros(1)
        with new_run(self.folder / "run") as (model, optimizer, run):
            for step in run.steps(DATA, **LENGTH):
                take(step, run, model, optimizer, None)
                watcher, activation = weakref.ref(activation), torch.zeros(1)
                self.assertIsNone(watcher())


if __name__ == "__main__":
    main()
