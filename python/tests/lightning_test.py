"""lockstep.lightning on a tiny model."""

import json
from pathlib import Path

import lightning
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from frameworks_for_test import FrameworkCase, die_once, result
from programs_for_test import launch, main, program, records, say, torchrun

KINDS = ["logs", "lists", "stream"]


class Net(lightning.LightningModule):
    def __init__(self, dropout=0.2, die_at=None, keeps_list=False):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(dropout), nn.Linear(8, 2))
        self.trained, self.tested = torchmetrics.SumMetric(), torchmetrics.SumMetric()
        self.die_at, self.outputs = die_at, [] if keeps_list else None

    def training_step(self, batch, index):
        loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        self.trained(len(batch[1]))
        self.log_dict({"train_loss": loss, "trained": self.trained}, on_step=False, on_epoch=True)
        return loss

    def on_train_batch_start(self, batch, index):
        die_once(self.global_step, self.die_at)

    def validation_step(self, batch, index):
        loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        self.tested(len(batch[1]))
        self.log_dict({"val_loss": loss, "tested": self.tested})
        if self.outputs is not None:
            self.outputs.append(loss)

    def on_validation_epoch_end(self):
        if self.outputs is not None:
            self.log("listed", self.all_gather(torch.stack(self.outputs)).sum(), sync_dist=True)
            self.outputs.clear()

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


class Stream(IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return (self.data[row] for row in torch.randperm(len(self.data)).tolist())


def make_trainer(out, stock=False, shard="none", **options):
    if stock:
        options |= {"strategy": "ddp"}
    else:
        from lockstep.lightning import Strategy

        options |= {"strategy": Strategy(replicas=4, out=f"{out}/lockstep", shard=shard)}
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
    return lightning.Trainer(default_root_dir=out, max_epochs=3, **quiet, **options)


def train(out, kinds, stock=False, dropout=0.2, die_at=None, resume=None, **options):
    for kind in kinds:
        folder = Path(out, kind)
        saves = [
            ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1, enable_version_counter=False),
            ModelCheckpoint(folder, "tested-{step}", save_on_train_epoch_end=False, save_top_k=-1),
        ]
        often = {} if kind != "lists" else {"val_check_interval": 3}
        trainer = make_trainer(
            folder, stock, accumulate_grad_batches=2, gradient_clip_val=0.5, callbacks=saves, **often, **options
        )
        torch.manual_seed(0)
        data, tests = (TensorDataset(torch.randn(count, 4), torch.randint(2, (count,))) for count in (56, 14))
        loader = DataLoader(Stream(data), 3) if kind == "stream" else DataLoader(data, 3, shuffle=True)
        net = Net(dropout, die_at, keeps_list=kind == "lists")
        trainer.fit(net, loader, DataLoader(tests, 3), ckpt_path=resume and folder / f"{resume[kind]}.ckpt")
        logs = {name: float(value) for name, value in trainer.callback_metrics.items()}
        logs["afterwards"] = trainer.validate(net, DataLoader(tests, 3), verbose=False)
        if trainer.is_global_zero:
            (folder / "result.json").write_text(json.dumps(logs))
            save_file(net.state_dict(), folder / "stock.safetensors")


def blunder(out):
    import lockstep

    class Manual(Net):
        automatic_optimization = False

    class Gathers(Net):
        def training_step(self, batch, index):
            return self.all_gather(self.layers(batch[0])).sum()

    class Changes(Net):
        def on_train_batch_start(self, batch, index):
            batch[0].mul_(2)

    for kind in (Manual, Gathers, Changes):
        try:
            data = TensorDataset(torch.randn(56, 4), torch.randint(2, (56,)))
            make_trainer(f"{out}/{kind.__name__}").fit(kind(), DataLoader(data, 3))
        except lockstep.Error as error:
            say(error)


class Lightning(FrameworkCase):
    reference = None

    def setUp(self):
        super().setUp()
        if Lightning.reference is None:
            self.succeeds(program(train, out=f"{self.folder}/reference", kinds=KINDS))
            Lightning.reference = self.folder / "reference"

    def test_three_processes_of_its_own_launcher_give_the_bits_and_the_logs_of_one(self):
        self.succeeds(program(train, out=str(self.folder), kinds=KINDS, devices=3))
        for kind in KINDS:
            with self.subTest(kind):
                self.assert_same(self.reference / kind, self.folder / kind)

    def test_sharding_changes_no_bit_nor_does_a_resume_with_other_shards(self):
        for processes, options in (
            (3, {"shard": "parameters"}),
            (2, {"shard": "optimizer", "resume": {"logs": "step=4"}}),
        ):
            self.succeeds(launch(processes) + program(train, out=str(self.folder), kinds=["logs"], **options))
            self.assert_same(self.reference / "logs", self.folder / "logs")

    def test_metrics_count_each_sample_once(self):
        for kind in KINDS:
            self.assertEqual([result(self.reference / kind)[name] for name in ("trained", "tested")], [56, 14])
        tests = records(self.reference / "logs/lockstep/figures.jsonl")
        self.assertEqual({line["step"] for line in tests if "val_loss" in line}, {3, 6, 9})

    def test_it_resumes_within_an_epoch_within_a_step_and_at_an_epochs_end(self):
        self.succeeds(program(train, out=str(self.folder), kinds=KINDS))
        for resume in (
            {"logs": "step=4", "lists": "tested-step=4", "stream": "step=5"},
            {"logs": "tested-step=3", "lists": "step=6", "stream": "tested-step=6"},
        ):
            output = self.succeeds(launch(2) + program(train, out=str(self.folder), kinds=KINDS, resume=resume))
            self.assertEqual(output.count("resuming"), 3)
            for kind in KINDS:
                with self.subTest(kind=kind, resume=resume[kind]):
                    self.assert_same(self.reference / kind, self.folder / kind)

    def test_an_elastic_launch_restarts_from_the_last_checkpoint(self):
        elastic = ["lockstep", "launch", "--elastic", "--nproc-per-node=2", "--"]
        output = self.succeeds(elastic + program(train, out=str(self.folder), kinds=["logs"], die_at=5))
        self.assertRegex(output, "resuming .* after step [45]")
        self.assert_same(self.reference / "logs", self.folder / "logs")

    def test_it_is_as_the_stock_strategy_on_four_processes(self):
        options = {"kinds": ["logs"], "dropout": 0}
        self.succeeds(torchrun(4) + program(train, out=f"{self.folder}/stock", stock=True, devices=4, **options))
        self.succeeds(program(train, out=f"{self.folder}/ours", **options))
        self.assert_close(self.folder / "ours/logs", self.folder / "stock/logs")

    def test_what_cannot_be_served_is_refused_by_name(self):
        output = self.succeeds(program(blunder, out=str(self.folder)))
        self.assertRegex(output, "(?s)automatic_optimization=False.*all_gather in training_step.*changes the batch")


if __name__ == "__main__":
    main()
