"""A resume brings back what the program has not named, and refuses another program."""

import contextlib
import copy
import itertools
import json
import os
import signal
from pathlib import Path
from unittest import mock

import torch
from torch import nn
from torch.optim import lr_scheduler

import lockstep
from programs_for_test import Case, digest, main


class Killed(Exception):
    pass


class Program:
    """Four steps an epoch. A subclass changes one thing."""

    activation, seed, dropout = nn.ReLU, 0, 0.1

    def __init__(self):
        torch.manual_seed(self.seed)
        self.model = nn.Sequential(nn.Linear(4, 4), self.activation(), nn.Dropout(self.dropout), nn.Linear(4, 1))
        self.data = self.new_data()
        self.optimizer = torch.optim.Adam(self.trained(), 0.05)
        self.state = None
        self.set_up()

    def new_data(self):
        return torch.randn(16, 4, generator=torch.Generator().manual_seed(1))

    def trained(self):
        return self.model.parameters()

    def set_up(self):
        pass

    def before(self, step):
        pass

    def backward(self, run, x):
        run.backward(self.model(x).square().mean())

    def update(self):
        self.optimizer.step()

    def result(self):
        return None

    def train(self, out, epochs=3, kill_at=None, stop_at=None):
        with (
            contextlib.suppress(Killed, KeyboardInterrupt),
            lockstep.Run(self.model, self.optimizer, replicas=2, out=out, state=self.state, quiet=True) as run,
        ):
            for step in run.steps(self.data, batch_size=2, epochs=epochs):
                if step.index == kill_at:
                    raise Killed
                self.before(step)
                for x in step:
                    self.backward(run, x)
                self.update()
                if step.index == stop_at:
                    os.kill(os.getpid(), signal.SIGINT)
        return self.result()


class Scheduled(Program):
    gamma = 0.9

    def set_up(self):
        warm_up = lr_scheduler.LambdaLR(self.optimizer, lambda index: (index + 1) / 7)
        decay = lr_scheduler.ExponentialLR(self.optimizer, self.gamma)
        self.scheduler = lr_scheduler.SequentialLR(self.optimizer, [warm_up, decay], [7])

    def update(self):
        self.optimizer.step()
        self.scheduler.step()


class Noam:
    def __init__(self, optimizer):
        self.optimizer, self.count = optimizer, 0

    def step(self):
        self.count += 1
        self.optimizer.param_groups[0]["lr"] = self.count / 100


class HandScheduled(Scheduled):
    def set_up(self):
        self.scheduler = Noam(self.optimizer)


class TwoOptimizers(Scheduled):
    def trained(self):
        return self.model[3].parameters()

    def set_up(self):
        self.scheduler = torch.optim.SGD(self.model[0].parameters(), 0.1, momentum=0.9)


class Scaled(Program):
    def set_up(self):
        self.scaler = torch.amp.GradScaler("cpu", init_scale=3, growth_factor=1.5, growth_interval=3)

    def backward(self, run, x):
        run.backward(self.model(x).square().mean(), scaler=self.scaler)

    def update(self):
        self.scaler.step(self.optimizer)
        self.scaler.update()


class Freezing(Program):
    def before(self, step):
        if step.index == 2:
            self.model[0].requires_grad_(False)
            self.model[2].eval()


class Thawing(Program):
    def set_up(self):
        self.model[0].requires_grad_(False)
        self.first = self.model[0].weight.clone()

    def before(self, step):
        if step.index == 2:
            self.model[0].requires_grad_(True)

    def result(self):
        assert self.model[0].weight.requires_grad and not self.model[0].weight.equal(self.first)


class CountingGlobally(Program):
    def set_up(self):
        global iteration
        iteration = 0

    def before(self, step):
        global iteration
        iteration += 1
        self.optimizer.param_groups[0]["lr"] = iteration / 100


class AddingAGroup(Program):
    def trained(self):
        return self.model[3].parameters()

    def before(self, step):
        if step.index == 2:
            self.optimizer.add_param_group({"params": self.model[0].parameters(), "lr": 0.01})


class Averaging(Program):
    def set_up(self):
        self.average = copy.deepcopy(self.model)

    def update(self):
        self.optimizer.step()
        for mean, weight in zip(self.average.parameters(), self.model.parameters(), strict=True):
            mean.data.lerp_(weight.data, 0.1)

    def result(self):
        return self.average[0].weight.tolist()


class WithHistory(Program):
    def set_up(self):
        self.state = []

    def before(self, step):
        self.state.append(step.index)

    def result(self):
        return self.state


class HoldingAGroup(Program):
    def set_up(self):
        self.group = self.optimizer.param_groups[0]

    def before(self, step):
        self.group["lr"] = 0.1 / (1 + step.index)


class OtherActivation(Program):
    activation = nn.Tanh


class OtherDropout(Program):
    dropout = 0.2


class OtherSeed(Program):
    seed = 1


class OtherData(Program):
    def new_data(self):
        return super().new_data().index_fill(0, torch.tensor([5]), 0)


class OtherLoss(Program):
    def backward(self, run, x):
        run.backward(self.model(x).abs().mean())


class OtherUpdate(Program):
    def update(self):
        nn.utils.clip_grad_value_(self.model.parameters(), 1e-3)
        self.optimizer.step()


class OtherShape(Program):
    def set_up(self):
        self.model[3].bias.data = torch.zeros(1, 1)


class Counting(Program):
    def set_up(self):
        self.count = itertools.count(1)

    def before(self, step):
        self.optimizer.param_groups[0]["lr"] = next(self.count) / 100


ENDS = {"finished": {}, "killed": {"kill_at": 7}, "stopped": {"stop_at": 5}}


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


class Resume(Case):
    def comes_back(self, kind):
        whole = self.folder / "whole"
        expected = kind().train(whole), digest(whole)
        for name, first in (ENDS | {"extended": {"epochs": 2}}).items():
            with self.subTest(name):
                kind().train(out := self.folder / name, **first)
                self.assertEqual((kind().train(out), digest(out)), expected)
                self.assertEqual((out / "steps.jsonl").read_text(), (whole / "steps.jsonl").read_text())
                self.assertTrue(summary(out)["replayable"])

    def refuses(self, kind, pattern, ends=ENDS, first=Program, epochs=3):
        for name in ends:
            with self.subTest(name):
                first().train(out := self.folder / name, **ENDS[name])
                before = contents(out)
                with self.assertRaisesRegex(lockstep.Error, f"(?s){pattern}.*another folder"):
                    kind().train(out, epochs)
                self.assertEqual(contents(out), before)

    def test_keeps_a_scheduler(self):
        self.comes_back(Scheduled)

    def test_keeps_a_hand_written_scheduler(self):
        self.comes_back(HandScheduled)

    def test_keeps_a_second_optimizer(self):
        self.comes_back(TwoOptimizers)

    def test_keeps_a_gradient_scaler(self):
        self.comes_back(Scaled)

    def test_keeps_what_was_frozen_on_the_way(self):
        self.comes_back(Freezing)

    def test_trains_and_keeps_what_was_thawed_on_the_way(self):
        self.comes_back(Thawing)

    def test_keeps_a_scripts_count_of_steps(self):
        self.comes_back(CountingGlobally)

    def test_keeps_an_added_group(self):
        self.comes_back(AddingAGroup)

    def test_keeps_a_moving_average(self):
        self.comes_back(Averaging)

    def test_keeps_an_empty_list(self):
        self.comes_back(WithHistory)

    def test_leaves_the_program_its_groups(self):
        self.comes_back(HoldingAGroup)

    def test_refuses_another_activation(self):
        self.refuses(OtherActivation, r"the part 1 was ReLU\(\) and is now Tanh\(\)")

    def test_refuses_another_dropout(self):
        self.refuses(OtherDropout, "p=0.1.* and is now .*p=0.2")

    def test_refuses_other_data(self):
        self.refuses(OtherData, "other samples")

    def test_refuses_another_loss(self):
        self.refuses(OtherLoss, "The loss of step .* and is now")

    def test_refuses_another_loss_for_more_epochs(self):
        self.refuses(OtherLoss, "The loss of step", epochs=4)

    def test_refuses_another_update(self):
        self.refuses(OtherUpdate, "updates the weights otherwise", ["finished"])

    def test_refuses_other_first_weights_for_a_finished_run(self):
        self.refuses(OtherSeed, "first weights", ["finished"])

    def test_refuses_a_schedule_that_starts_over(self):
        self.refuses(Counting, "a counter of its own", ["stopped"], first=Counting)

    def test_names_a_tensor_that_has_changed(self):
        self.refuses(OtherShape, r"the tensor 3.bias was Float \[1\] and is now Float \[1, 1\]", ["finished"])

    def test_goes_on_regardless_without_the_promise(self):
        Program().train(out := self.folder / "run", kill_at=7)
        with mock.patch.dict(os.environ, LOCKSTEP_RESUME_ANYWAY="1"):
            OtherLoss().train(out)
        self.assertEqual((summary(out)["status"], summary(out)["replayable"]), ("finished", False))

    def test_on_another_build_gives_the_promise_up(self):
        Program().train(out := self.folder / "run", kill_at=7)
        (out / "summary.json").write_text((out / "summary.json").read_text().replace('"libtorch": "', '"libtorch": "0'))
        Program().train(out)
        self.assertRegex(summary(out)["disclaimer"], "had libtorch 0")
        self.assertFalse(summary(out)["replayable"])

    def test_schedulers_that_cannot_be_told_apart_are_refused(self):
        program = Program()
        program.both = [lr_scheduler.LambdaLR(program.optimizer, lambda _: 1) for _ in range(2)]
        with self.assertRaisesRegex(lockstep.Error, "(?s)2 of a kind, LambdaLR.*`state`"):
            program.train(self.folder / "run")


if __name__ == "__main__":
    main()
