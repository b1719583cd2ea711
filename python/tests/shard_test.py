"""Run's option `shard`, modules on the meta device, and checkpoints in parts."""

import contextlib
import json
import os
import resource
import shutil
import signal
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset

import lockstep
from programs_for_test import Case, digest, launch, main, program, records, say

DEVICE = os.environ.get("TEST_DEVICE", "cpu")
KINDS = ["adamw", "muon", "lora", "autocast", "bfloat16", "scaler", "branches", "lbfgs", "by_hand", "meta", "kernels"]
if DEVICE == "cuda":
    KINDS = ["adamw", "lora", "autocast", "scaler", "branches", "meta"]


class Net(nn.Module):
    """Has tied weights, a layer whose weights its parent reads, buffers and dropout."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.embed = nn.Embedding(23, 16)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 37), nn.GELU(), nn.Dropout(0.1), nn.Linear(37, 16)) for _ in range(3)
        )
        self.images = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4))
        self.adapter = nn.Sequential(nn.Linear(16, 2, bias=False), nn.Linear(2, 16, bias=False))
        self.head = nn.Linear(16, 23, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, tokens):
        x = self.embed(tokens)
        x = x + self.attention(x, x, x)[0] + self.adapter(x)
        x = x + self.images(x[:, None]).mean(1)
        for block in self.blocks:
            if self.kind == "lora":
                x = x + checkpoint(block, x, use_reentrant=block is self.blocks[0] and self.training)
            elif self.kind != "branches" or torch.rand(()) < 0.4:
                x = x + block(x)
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1).float(), tokens.roll(1, 1).flatten())


class Normalized(torch.optim.Optimizer):
    """Looks at all gradients together, so it can't be sharded."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})

    @torch.no_grad()
    def step(self):
        parameters = self.param_groups[0]["params"]
        norm = torch.cat([one.grad.flatten() for one in parameters]).norm()
        for one in parameters:
            one.sub_(one.grad / norm, alpha=0.1)


def optimizers_of(net, kind):
    if kind == "muon":
        matrices, rest = ([one for one in net.parameters() if (one.dim() == 2) == wanted] for wanted in (True, False))
        return [torch.optim.Muon(matrices, lr=0.02), torch.optim.Adagrad(rest)]
    if kind == "lbfgs":
        return [torch.optim.LBFGS(net.parameters(), lr=0.1, max_iter=2)]
    if kind == "by_hand":
        return [Normalized(net.parameters())]
    if kind == "branches":
        return [torch.optim.Adafactor(net.parameters())]
    return [torch.optim.AdamW(net.parameters(), lr=0.01, fused=kind in ("adamw", "scaler"))]


def initialize(part):
    if hasattr(part, "reset_parameters"):
        part.reset_parameters()
    if isinstance(part, nn.MultiheadAttention):
        part._reset_parameters()


def train_one(out, kind, steps, **options):
    torch.manual_seed(0)
    data = TensorDataset(torch.randint(23, (47, 6)))
    with torch.device("meta") if kind == "meta" else contextlib.nullcontext():
        net = Net(kind).to(torch.bfloat16 if kind == "bfloat16" else torch.float32)
    if kind == "lora":
        net.requires_grad_(False).adapter.requires_grad_(True)
    if kind == "kernels":
        lockstep.optimize(net.to(memory_format=torch.channels_last))
    optimizers, scaler = optimizers_of(net, kind), torch.amp.GradScaler(DEVICE, 2.0**124, enabled=kind == "scaler")
    run = lockstep.Run(net, optimizers, replicas=5, out=out, device=DEVICE, bucket_mb=0.003, **options)
    if kind == "branches":
        twin = Net("").to(run.device)
        twin(data[:3][0].to(run.device)).backward()
        (earlier,) = optimizers_of(twin, kind)
        earlier.step()
        optimizers[0].load_state_dict(earlier.state_dict())
    if kind == "meta":
        torch.manual_seed(run.rank)
        net.apply(initialize)

    def loop_over_replicas():
        for (tokens,) in step:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=kind == "autocast"):
                if kind == "branches":
                    run.accumulate(net(tokens), 1 + step.replica / 3)
                loss = net(tokens) * (100 if kind == "scaler" else 1)
            run.log("figure", loss.double() / 7)
            run.backward(loss, scaler=scaler if kind == "scaler" else None)
        return step.loss()

    for step in run.steps(data, batch_size=3, epochs=2, max_steps=steps):
        if kind == "lora" and step.index == 2:
            net.blocks[1].requires_grad_(True)
        if kind == "lbfgs":
            optimizers[0].step(loop_over_replicas)
            continue
        run.log("gathered", torch.cat(step.gather(lambda batch: net(batch[0])[None])).double().diff().sum().exp())
        loop_over_replicas()
        scaler.unscale_(optimizers[0])
        run.log("norm", nn.utils.clip_grad_norm_(net.parameters(), 0.5).nan_to_num(0, 0))
        if run.rank == 0:
            run.log("read_alone", (net.adapter[0].weight.grad.nan_to_num(0, 0, 0) @ net.blocks[2][3].weight).norm())
        for optimizer in optimizers:
            scaler.step(optimizer)
        scaler.update()
        with torch.no_grad():
            net.head.weight.clamp_(-2, 2)
        if step.ends_epoch:
            run.evaluate(data, lambda batch: {"loss": net(batch[0])}, batch_size=12)
    saved = net.state_dict()
    if run.rank == 0:
        torch.save(saved, f"{out}/saved.pt")
    say(f"{kind}: rank {run.rank} has the state of {sum(len(one.state) for one in optimizers)} parameters")
    run.finish()
    if kind != "meta":
        saved = torch.load(f"{out}/saved.pt")
        assert all((tensor.cpu() == saved[name].cpu()).all() for name, tensor in net.named_parameters())


def train(out, kinds, steps=6, **options):
    for kind in kinds:
        train_one(f"{out}/{kind}", kind, steps, **options)


def small_run(out, shard="parameters"):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(net.parameters())
    return net, optimizer, lockstep.Run(net, optimizer, replicas=2, out=out, shard=shard, quiet=True)


def blunder(out):
    def in_turn(net, _optimizer):
        net[0].weight.data.mul_(2)

    def after_turns(act):
        return lambda net, optimizer: None if net[0].weight.grad is None else act(net, optimizer)

    mistakes = [
        in_turn,
        after_turns(lambda net, _: net[0].weight.tolist()),
        after_turns(lambda _, optimizer: optimizer.state_dict()),
        after_turns(lambda net, _: setattr(net[0].weight, "data", net[0].weight * 2)),
        after_turns(lambda net, _: net.state_dict()["0.weight"].zero_()),
    ]
    for number, mistake in enumerate(mistakes):
        net, optimizer, run = small_run(f"{out}/{number}")
        try:
            with run:
                for step in run.steps(torch.ones(8, 4), batch_size=2):
                    for rows in step:
                        mistake(net, optimizer)
                        run.backward(net(rows).sum())
                    mistake(net, optimizer)
                    optimizer.step()
        except RuntimeError as error:
            say(error)


def rank_0_acts_alone(out):
    net, optimizer, run = small_run(out)
    for step in run.steps(torch.ones(8, 4), batch_size=2):
        if run.rank == 0:
            say(f"rank 0 has computed {net(torch.ones(4)).numel()} output")
            nn.init.zeros_(net[0].bias)
        for rows in step:
            run.backward(net(rows).sum())


def train_large(out, shard="none", die_after=None, most_bytes=None):
    """Its checkpoints have 75 MB, so they are written in the background."""
    torch.manual_seed(0)
    net = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(6)))
    optimizer = torch.optim.AdamW(net.parameters(), fused=True)
    run = lockstep.Run(net, optimizer, replicas=2, out=out, shard=shard, checkpoint_every=2, keep_checkpoints=1)
    if most_bytes and run.rank == run.size - 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    for step in run.steps(torch.randn(20, 1024), batch_size=2):
        if step.index == die_after:
            while not Path(out, f"checkpoints/step-{die_after:012}.safetensors").exists():
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGKILL)
        for rows in step:
            run.backward(net(rows).square().mean())
        optimizer.step()
    run.finish()


def train_in_own_folders(out):
    """As on nodes that share no folder, the run's path leads each rank to another one."""
    folder = Path(out, "" if os.environ["RANK"] == "0" else "elsewhere")
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    train("/proc/self/cwd", ["meta"], steps=2, shard="parameters")


class Sharding(Case):
    reference = None

    def assert_all_same(self):
        if Sharding.reference is None:
            self.succeeds(program(train, out=f"{self.folder}/reference", kinds=KINDS))
            Sharding.reference = self.folder / "reference"
        for kind in KINDS:
            with self.subTest(kind):
                self.assertEqual(
                    records(self.folder / kind, "steps.jsonl"), records(self.reference / kind, "steps.jsonl")
                )
                self.assertEqual(digest(self.folder / kind), digest(self.reference / kind))
                self.assertTrue(json.loads((self.folder / kind / "summary.json").read_text())["replayable"])

    def train_on(self, processes, comm="gloo", **options):
        return self.succeeds([*launch(processes, comm), *program(train, out=str(self.folder), kinds=KINDS, **options)])

    def test_sharded_parameters_change_no_bit(self):
        output = self.train_on(3, "nccl" if DEVICE == "cuda" else "gloo", shard="parameters", audit=0.3)
        self.assert_all_same()
        counts = [int(line.split()[-2]) for line in output.splitlines() if line.startswith("adamw: ")]
        self.assertEqual((len(counts), sum(counts)), (3, len(list(Net("").parameters()))))

    def test_a_checkpoint_resumes_on_any_placement(self):
        self.train_on(2, shard="optimizer", steps=2)
        self.train_on(1, steps=3)
        self.train_on(2, "gloo" if DEVICE == "cuda" else "shm", shard="parameters")
        self.assert_all_same()


class Mistakes(Case):
    def test_are_named(self):
        output = self.succeeds(program(blunder, out=str(self.folder)))
        self.assertIn("0.weight changed inside the loop over replicas", output)
        self.assertIn("memory of a sharded tensor was accessed directly", output)
        self.assertIn("so it has no state_dict", output)
        self.assertIn("0.weight is sharded, and has been given other memory", output)
        self.assertIn("Inplace update to inference tensor", output)

    def test_one_rank_may_read_alone_but_not_write(self):
        command = [*launch(2), *program(rank_0_acts_alone, out=str(self.folder))]
        self.fails_with("(?s)has computed 1 output.*some ranks change a sharded tensor", command)

    def test_a_module_from_the_meta_device_needs_values(self):
        with torch.device("meta"):
            net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        run = lockstep.Run(net, torch.optim.SGD(net.parameters()), out=self.folder / "run", shard="parameters")
        net[0].reset_parameters()
        with self.assertRaisesRegex(lockstep.Error, "1.weight was made on the meta device"):
            run.steps(4)

    def test_a_state_dict_has_the_weights_after_an_extra_state_of_none(self):
        kind = type("Extra", (nn.Linear,), {"get_extra_state": lambda _: None, "set_extra_state": lambda *_: None})
        net = kind(2, 2)
        expected = net.weight.detach().clone()
        with lockstep.Run(net, torch.optim.SGD(net.parameters()), out=self.folder / "run", shard="parameters"):
            torch.testing.assert_close(net.state_dict()["weight"], expected, rtol=0, atol=0)

    def test_a_view_from_before_the_run_is_refused(self):
        net = nn.Linear(2, 2)
        transposed = net.weight.detach().t()
        with (
            lockstep.Run(net, torch.optim.SGD(net.parameters()), out=self.folder / "run", shard="parameters"),
            self.assertRaisesRegex(RuntimeError, "a view of weight from before it was sharded"),
        ):
            torch.ones(2) @ transposed

    def test_two_parameters_in_one_memory_are_refused(self):
        net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        net[1].weight.data = net[0].weight.data
        for shard in ("optimizer", "parameters"):
            with self.assertRaisesRegex(lockstep.Error, "0.weight and 1.weight share memory"):
                lockstep.Run(net, torch.optim.SGD(net.parameters()), out=self.folder / "run", shard=shard)

    def test_the_option_names_its_choices(self):
        with self.assertRaisesRegex(lockstep.Error, "none, optimizer or parameters, not 'all'"):
            small_run(self.folder, shard="all")


class Checkpoints(Case):
    def command(self, name, processes=2, **options):
        return [*launch(processes), *program(train_large, out=f"{self.folder}/{name}", **options)]

    def test_one_in_the_background_counts_by_itself_and_a_damaged_part_is_named(self):
        self.succeeds(self.command("whole", 1))
        self.fails_with("signal 9", self.command("run", shard="parameters", die_after=2))
        shutil.copytree(self.folder / "run", self.folder / "damaged")
        (part,) = self.folder.glob("damaged/checkpoints/state-2-*")
        part.write_bytes(part.read_bytes()[:-1] + b"x")
        self.fails_with("lacks one of its parts.*is damaged", self.command("damaged", 1))
        self.assertIn("after step 2", self.succeeds(self.command("run", shard="optimizer")))
        self.assertEqual(digest(self.folder / "run"), digest(self.folder / "whole"))
        steps = [file.name.split("-")[1] for file in self.folder.glob("run/checkpoints/state-*")]
        self.assertEqual(sorted(steps), ["4", "5"])  # The last checkpoint's, and that of the state before it.
        self.succeeds(["lockstep", "verify", self.folder / "run", "--", *self.command("run", shard="parameters")])

    def test_a_failed_write_ends_the_run(self):
        self.fails_with(
            "can't write .*state-2-.*File too large", self.command("run", shard="optimizer", most_bytes=10**6)
        )
        self.assertEqual(list(self.folder.glob("run/checkpoints/step-*")), [])
        self.assertEqual(json.loads((self.folder / "run/summary.json").read_text())["status"], "failed")

    def test_a_rank_that_does_not_see_the_folder_sends_its_part(self):
        self.succeeds([*launch(2), *program(train_in_own_folders, out=str(self.folder))])
        self.assertEqual(list(self.folder.glob("elsewhere/*")), [])
        self.assertIn("after step 2", self.succeeds(program(train, out=str(self.folder), kinds=["meta"])))

    def test_a_stored_folder_of_format_3_resumes(self):
        shutil.unpack_archive(Path(__file__).with_name("parts_v3.tar.xz"), self.folder)
        net, optimizer, run = small_run(self.folder / "run", shard="none")
        with run:
            for step in run.steps(torch.ones(8, 4), batch_size=2, epochs=2):
                self.assertGreater(step.index, 0)
                for rows in step:
                    run.backward(net(rows).sum())
                optimizer.step()
        self.assertEqual([int(state["step"]) for state in optimizer.state.values()], [4] * 4)


if __name__ == "__main__":
    main()
