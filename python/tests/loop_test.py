"""What lockstep.Run computes and refuses, in one process."""

import collections
import copy
import json
import os
import shutil
import signal
from pathlib import Path

import numpy
import torch
from torch import nn
from torch.utils.data import DistributedSampler, Subset, TensorDataset

import lockstep
from programs_for_test import Case, digest, main

X = torch.randn(22, 3, generator=torch.Generator().manual_seed(1))
DATA = TensorDataset(X, X.sum(1, keepdim=True))


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))


def loss_of(model, batch):
    return nn.functional.mse_loss(model(batch[0]), batch[1])


def read_safetensors(path):
    data = Path(path).read_bytes()
    size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + size])
    del header["__metadata__"]
    return {name: data[8 + size :][slice(*entry["data_offsets"])] for name, entry in header.items()}


class Loop(Case):
    def begin(self, model=None, optimizer=torch.optim.SGD, out="run", **options):
        self.model = model or new_model()
        self.optimizer = optimizer(self.model.parameters())
        self.run_ = lockstep.Run(self.model, self.optimizer, out=self.folder / out, quiet=True, **options)
        self.addCleanup(self.run_.__exit__, None, RuntimeError("the test is over."), None)
        return self.run_

    def train(self, data=DATA, epochs=2, **options):
        with self.begin(replicas=2, **options) as run:
            for step in run.steps(data, batch_size=4, epochs=epochs):

                def closure(step=step):
                    for batch in step:
                        run.backward(loss_of(self.model, batch))
                    return step.loss()

                self.optimizer.step(closure)
        return digest(self.folder / options.get("out", "run"))

    def test_rows_are_distributed_samplers(self):
        with self.begin(replicas=3, seed=7) as run:
            seen = collections.defaultdict(list)
            for step in run.steps(22, batch_size=3, epochs=2):
                batches = {}  # The self-test gives a replica twice.
                for rows in step:
                    batches[step.replica] = rows.tolist()
                    run.backward(loss_of(self.model, DATA[rows]))
                for replica, rows in batches.items():
                    seen[step.epoch, replica] += rows
        self.assertEqual(len(seen), 6)
        for (epoch, replica), rows in seen.items():
            sampler = DistributedSampler(DATA, 3, replica, seed=7)
            sampler.set_epoch(epoch)
            self.assertEqual(rows, list(sampler))

    def test_gradients_are_those_of_one_weighted_batch(self):
        plain, scaler = new_model(), torch.amp.GradScaler("cpu", init_scale=64)
        with self.begin(replicas=2, state=scaler) as run:
            for step in run.steps(22, batch_size=11):
                used = []
                for rows in step:
                    first, rest = rows[:2], rows[2 : 5 + 4 * step.replica]
                    run.accumulate(loss_of(self.model, DATA[first]), len(first), scaler=scaler)
                    run.backward(loss_of(self.model, DATA[rest]), len(rest), scaler=scaler)
                    used += [first, rest]
                scaler.unscale_(self.optimizer)
                expected = loss_of(plain, DATA[torch.cat(used)])
                expected.backward()
                self.assertAlmostEqual(step.loss(), expected.item(), places=5)
                torch.testing.assert_close(*([p.grad for p in one.parameters()] for one in (self.model, plain)))

    def test_every_optimizer_resumes_to_the_same_bits(self):
        kinds = [kind for kind in vars(torch.optim).values() if isinstance(kind, type)]
        kinds = [kind for kind in kinds if kind.__name__ not in ("Optimizer", "SparseAdam", "Muon")]
        self.assertGreater(len(kinds), 12)
        for kind in kinds:
            with self.subTest(kind.__name__):
                whole = self.train(optimizer=kind, out=f"whole {kind.__name__}")
                self.assertNotEqual(self.train(optimizer=kind, out=kind.__name__, epochs=1), whole)
                self.assertEqual(self.train(optimizer=kind, out=kind.__name__), whole)

    def test_float32_state_of_bfloat16_weights_resumes_unrounded(self):
        data = TensorDataset(*(tensor.bfloat16() for tensor in DATA.tensors))
        for kind in (torch.optim.NAdam, torch.optim.ASGD):
            states = []
            for out, stages in ((f"whole {kind.__name__}", [2]), (kind.__name__, [1, 2])):
                for epochs in stages:
                    self.train(data, epochs, model=new_model().bfloat16(), optimizer=kind, out=out)
                states.append(self.optimizer.state_dict()["state"])
            torch.testing.assert_close(*states, rtol=0, atol=0)

    def test_a_batch_that_was_changed_in_place_is_not_given_again(self):
        with self.begin() as run:
            for step in run.steps(DATA, num_workers=1):
                seen = []
                for _ in range(2):
                    for x, y in step:
                        x /= 2
                        seen.append(x.clone())
                        run.backward(loss_of(self.model, (x, y)))
                torch.testing.assert_close(*seen, rtol=0, atol=0)

    def test_a_cell_that_failed_in_the_loop_can_be_run_again(self):
        run = self.begin(replicas=2)
        with self.assertRaisesRegex(lockstep.Error, "already has a Run"):
            self.begin(out="second")
        with self.assertRaises(ZeroDivisionError):
            for step in run.steps(DATA, batch_size=4, epochs=2):
                for _ in step:
                    raise ZeroDivisionError
        self.assertEqual(self.train(), self.train(out="whole"))

    def test_sparse_adam(self):
        embedding = nn.Embedding(22, 2, sparse=True)
        plain = copy.deepcopy(embedding)
        oracle = torch.optim.SparseAdam(plain.parameters())
        with self.begin(embedding, torch.optim.SparseAdam) as run:
            for step in run.steps(22, batch_size=4):
                for rows in step:
                    run.backward(embedding(rows).square().mean())
                self.optimizer.step()
                oracle.zero_grad()
                plain(rows).square().mean().backward()
                oracle.step()
        torch.testing.assert_close(embedding.weight, plain.weight)

    def test_tensor_data_sets_give_the_same_as_any_other(self):
        self.assertEqual(self.train(), self.train(Subset(DATA, range(22)), out="other"))

    def test_weights_file_is_the_state_dict(self):
        model = new_model()
        model.append(nn.Linear(1, 1)).append(model[-1]).register_buffer("cache", torch.ones(1), persistent=False)
        self.train(model=model)
        expected = {name: tensor.numpy().tobytes() for name, tensor in model.state_dict().items()}
        self.assertEqual(read_safetensors(self.folder / "run/model.safetensors"), expected)

    def test_state_comes_back_as_it_was_and_without_pickle(self):
        kept = {
            "numbers": (1, 2**70, 0.1, float("-inf"), True, None, numpy.float32(0.1)),
            3: [collections.Counter({4: 1}), {"é"}, b"\0\xff", torch.bfloat16, numpy.eye(2, dtype="int16")],
            "tensors": [torch.tensor(1 + 2j), torch.zeros(0, 2), torch.eye(2, dtype=torch.bool).t()],
        }
        before, generator, tensor = repr(kept), torch.Generator().manual_seed(3), torch.arange(3.0)
        self.train(state={"kept": kept, "generator": generator, "tensor": tensor})
        restored = {"kept": {}, "generator": torch.Generator(), "tensor": torch.zeros(3)}
        self.train(state=restored)
        self.assertEqual(repr(restored["kept"]), before)
        self.assertEqual((restored["generator"].initial_seed(), restored["tensor"].tolist()), (3, [0, 1, 2]))
        stored = read_safetensors(max((self.folder / "run/checkpoints").iterdir()))
        self.assertEqual(json.loads(stored["state/tensor"])[0], "tensor")

    def test_extra_state_of_a_module_is_kept(self):
        class Counting(nn.Linear):
            count = 0

            def get_extra_state(self):
                return self.count

            def set_extra_state(self, count):
                self.count = count

        first = Counting(3, 1)
        second = copy.deepcopy(first)
        first.count = 5
        self.train(model=first)
        self.train(model=second)
        self.assertEqual(second.count, 5)

    def test_a_folder_of_the_first_release_resumes(self):
        shutil.copytree(Path(__file__).parent / "run_v1", self.folder / "run", copy_function=shutil.copyfile)
        self.train(optimizer=torch.optim.Adam)
        resumed = self.model.state_dict()
        self.train(optimizer=torch.optim.Adam, out="whole")
        torch.testing.assert_close(resumed, self.model.state_dict())
        self.assertEqual(len((self.folder / "run/steps.jsonl").read_text().splitlines()), 6)

    def test_a_break_gives_the_signals_back(self):
        run = self.begin()
        for step in run.steps(DATA):
            for batch in step:
                run.backward(loss_of(self.model, batch))
            break
        with self.assertRaises(KeyboardInterrupt):
            os.kill(os.getpid(), signal.SIGINT)
            signal.pause()
        run.finish()
        self.assertIn('"finished"', (self.folder / "run/summary.json").read_text())

    def test_other_settings_are_refused(self):
        self.train(settings={"colour": "red"})
        with self.assertRaisesRegex(lockstep.Error, "(?s)colour was red and is now blue.*lr was 0.001 and is now 0.5"):
            self.train(settings={"colour": "blue"}, optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.5))

    def test_mistakes_in_the_set_up(self):
        stray = nn.Parameter(torch.ones(7))
        for index, (kind, pattern, options) in enumerate([
            (lockstep.Error, "option strategy", {"strategy": "ring"}),
            (lockstep.Error, "no plugin 'gloom'", {"comm": "gloom"}),
            (lockstep.Error, r"shape \[7\] that is no parameter", {"optimizer": lambda _: torch.optim.SGD([stray])}),
            (lockstep.Error, r"can't keep a\['f'\], of type function", {"state": {"a": {"f": loss_of}}}),
            (TypeError, "can't keep 'best', of type float", {"state": {"best": 0.5}}),
            (lockstep.Error, "has no values yet", {"model": nn.LazyLinear(1)}),
            (TypeError, "can't be a DataLoader", {"data": torch.utils.data.DataLoader(DATA)}),
            (lockstep.Error, "must have 1 to", {"data": []}),
        ]):  # fmt: skip
            with self.subTest(pattern), self.assertRaisesRegex(kind, pattern):
                self.train(out=str(index), **options)

    def test_mistakes_in_the_loop(self):
        def failing_hook(loss):
            loss.register_hook(lambda _: 1 / 0)
            self.run_.backward(loss)

        def own_hook(loss):
            self.model[0].bias.register_post_accumulate_grad_hook(lambda _: None)
            self.run_.backward(loss)

        bias = nn.Parameter(torch.ones(4))

        def then(action):
            return lambda loss: (self.run_.backward(loss), action())

        for index, (kind, pattern, body) in enumerate([
            (lockstep.Error, "replica 0 gave no loss", lambda loss: None),
            (RuntimeError, "from a plain backward", lambda loss: loss.backward()),
            (TypeError, "must be a tensor", lambda loss: self.run_.backward(loss.item())),
            (lockstep.Error, "became NaN", lambda loss: self.run_.backward(loss * torch.nan)),
            (ZeroDivisionError, "division", failing_hook),
            (lockstep.Error, "0.bias has a post-accumulate-grad hook", own_hook),
            (lockstep.Error, "step.. was called inside", then(lambda: self.optimizer.step())),
            (lockstep.Error, "buffer new has changed", then(lambda: self.model.register_buffer("new", X))),
            (lockstep.Error, "part 3 is not", then(lambda: self.model.append(nn.PReLU()))),
            (lockstep.Error, "parameter 0.bias is not", then(lambda: self.model[0].register_parameter("bias", bias))),
        ]):  # fmt: skip
            with self.subTest(pattern), self.assertRaisesRegex(kind, pattern), self.begin(out=str(index)) as run:
                for step in run.steps(DATA, epochs=2):
                    for batch in step:
                        body(loss_of(self.model, batch))

    def test_an_exception_in_a_test_comes_through(self):
        run = self.begin()
        with self.assertRaises(ZeroDivisionError):
            run.evaluate(DATA, lambda batch: 1 / 0)
        self.assertTrue(self.model.training)
        with self.assertRaisesRegex(lockstep.Error, "has finished or failed"):
            run.log("loss", 1)


if __name__ == "__main__":
    main()
