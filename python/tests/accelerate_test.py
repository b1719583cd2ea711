"""lockstep.accelerate on a tiny model."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from frameworks_for_test import FrameworkCase, die_once, result
from programs_for_test import launch, main, program, records, say, torchrun


def prepare(out, stock=False, dropout=0.2, accumulation=2, **options):
    if stock:
        from accelerate import Accelerator
    else:
        from lockstep.accelerate import Accelerator
    options |= {"cpu": True} if stock else {"replicas": 4}
    accelerator = Accelerator(gradient_accumulation_steps=accumulation, project_dir=out, **options)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(dropout), nn.Linear(8, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 9 * accelerator.num_processes)
    data, tests = (TensorDataset(torch.randn(count, 4), torch.randint(2, (count,))) for count in (53, 14))
    loaders = DataLoader(data, 3, shuffle=dropout > 0), DataLoader(tests, 3)
    return accelerator, *accelerator.prepare(model, optimizer, scheduler, *loaders)


def train(out, die_at=None, resume=None, stock=False, all_save=False, **options):
    accelerator, model, optimizer, scheduler, loader, tests = prepare(out, stock, **options)
    steps, logs = resume or 0, {}
    if resume:
        accelerator.load_state(f"{out}/{resume}")
    next(iter(loader))
    for _epoch in range(steps // 3, 3):
        model.train()
        for x, y in accelerator.skip_first_batches(loader, steps % 3 * 2):
            with accelerator.accumulate(model):
                loss = nn.functional.cross_entropy(model(x), y)
                accelerator.backward(loss)
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                steps += 1
                logs["losses"] = accelerator.gather(loss.detach()).tolist()
                if accelerator.is_main_process or all_save:
                    accelerator.save_state(f"{out}/{steps}")
                die_once(steps, die_at)
        model.eval()
        with torch.no_grad():
            logs["outputs"] = torch.cat([accelerator.gather_for_metrics(model(x)) for x, _ in tests]).tolist()
        accelerator.log({"test_loss": logs["outputs"][0][0]})
    if accelerator.is_main_process:
        Path(out, "result.json").write_text(json.dumps(logs))
        save_file(accelerator.unwrap_model(model).state_dict(), Path(out, "stock.safetensors"))
    if stock or resume:  # Otherwise the end of the program finishes the run.
        accelerator.end_training()


def blunder(out):
    import lockstep

    def own_accumulation(index, loss):
        accelerator.backward(loss)
        if index % 7 == 0:
            optimizer.step()

    def own_scheduler(index, loss):
        accelerator.backward(loss)
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9

    def early_gather(index, loss):
        accelerator.gather(loss)

    def two_passes(index, loss):
        accelerator.backward(loss)
        accelerator.backward(loss)

    def no_pass(index, loss):
        pass

    def late_load(index, loss):
        accelerator._load_position([], out)

    for body in (own_accumulation, own_scheduler, early_gather, two_passes, no_pass, late_load):
        accelerator, model, optimizer, _, loader, _ = prepare(out, accumulation=1)
        try:
            for index, (x, _) in enumerate(loader):
                body(index, model(x).sum())
        except lockstep.Error as error:
            say(f"{body.__name__}: {error}")
            accelerator._driver.close(error)


def count_batches(out):
    accelerator, model, optimizer, _, loader, _ = prepare(out, accumulation=1)
    done = 0
    for x, _ in loader:
        done += 1
        accelerator.backward(model(x).square().mean() * (1 + done // 100))
        optimizer.step()


class Accelerate(FrameworkCase):
    reference = None

    def setUp(self):
        super().setUp()
        if Accelerate.reference is None:
            self.succeeds(program(train, out=f"{self.folder}/reference"))
            Accelerate.reference = self.folder / "reference"
        self.folder /= "run"

    def test_three_processes_give_the_bits_of_one(self):
        self.succeeds(launch(3, "mpi") + program(train, out=str(self.folder)))
        self.assert_same(self.reference, self.folder)

    def test_sharding_changes_no_bit_nor_does_a_resume_with_other_shards(self):
        self.succeeds(launch(3) + program(train, out=str(self.folder), shard="parameters", all_save=True))
        self.assert_same(self.reference, self.folder)
        self.succeeds(launch(2) + program(train, out=str(self.folder), shard="optimizer", all_save=True, resume=4))
        self.assert_same(self.reference, self.folder)

    def test_rank_0_cannot_save_a_sharded_optimizer_alone(self):
        self.fails_with(
            "all ranks must do together", launch(2) + program(train, out=str(self.folder), shard="parameters")
        )

    def test_a_gather_has_each_sample_and_each_replica_once(self):
        self.assertEqual(len(result(self.reference)["outputs"]), 14)
        self.assertEqual(len(set(result(self.reference)["losses"])), 4)
        self.assertEqual([line["step"] for line in records(self.reference / "lockstep/figures.jsonl")], [3, 6, 9])

    def test_it_resumes_on_other_processes(self):
        self.fails_with("", program(train, out=str(self.folder), die_at=5))
        self.succeeds(torchrun(2) + program(train, out=str(self.folder), resume=4))
        self.assert_same(self.reference, self.folder)
        self.succeeds(program(train, out=str(self.folder), resume=6))
        self.assert_same(self.reference, self.folder)

    def test_an_elastic_launch_restarts_it(self):
        elastic = ["lockstep", "launch", "--elastic", "--nproc-per-node=2", "--"]
        self.succeeds(elastic + program(train, out=str(self.folder), die_at=5))
        self.assert_same(self.reference, self.folder)

    def test_it_is_as_the_stock_accelerator_on_four_processes(self):
        self.succeeds(torchrun(4) + program(train, out=f"{self.folder}/stock", stock=True, dropout=0))
        self.succeeds(program(train, out=f"{self.folder}/ours", dropout=0))
        self.assert_close(self.folder / "ours", self.folder / "stock")
        torch.testing.assert_close(result(self.folder / "ours"), result(self.folder / "stock"), rtol=0, atol=1e-5)

    def test_a_loop_that_would_train_wrongly_is_stopped(self):
        output = self.succeeds(program(blunder, out=str(self.folder)))
        for cause in (
            "own_accumulation: a step had no optimizer.step",
            "own_scheduler: the learning rate changed within a step",
            "early_gather: in the training loop, accelerator.gather takes only the loss",
            "two_passes: accelerator.backward is called once",
            "no_pass: a batch of the first prepared loader got no",
            "late_load: load_state was called in the middle of a step",
        ):
            self.assertIn(cause, output)

    def test_a_count_of_batches_that_steers_the_training_ends_the_promise(self):
        self.assertIn("depends on `done`", self.succeeds(program(count_batches, out=str(self.folder))))


if __name__ == "__main__":
    main()
