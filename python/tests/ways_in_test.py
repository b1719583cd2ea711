"""All three ways in start under each launcher of one host, and give the same bits. For an installed package."""

import hashlib
import os
import re
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import lockstep
import lockstep.horovod.torch as hvd
from programs_for_test import Case, launch, main, program, say, torchrun


def new_model():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.Dropout(), nn.Linear(8, 1))
    return model, torch.optim.Adam(model.parameters())


def report(model, size):
    weights = repr([parameter.tolist() for parameter in model.parameters()])
    say(f"{size} ranks gave {hashlib.sha256(weights.encode()).hexdigest()}")
    libraries = set(re.findall(r"/\S*/lib(?:g?omp|torch_cpu)[-.]\S*", Path("/proc/self/maps").read_text()))
    assert len(libraries) == 2, f"there is more than torch's own LibTorch and OpenMP: {libraries}"


def plain_loop(model, optimizer, rank):
    torch.manual_seed(rank)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(4, 3)).square().mean().backward()
        optimizer.step()


def with_run():
    model, optimizer = new_model()
    with lockstep.Run(model, optimizer, replicas=4) as run:
        for step in run.steps(torch.randn(48, 3), batch_size=4):
            for x in step:
                run.backward(model(x).square().mean())
            optimizer.step()
    report(model, run.size)


def with_ddp(address=None):
    place = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])} if address else {}
    dist.init_process_group("lockstep", address, **place)
    model, optimizer = new_model()
    plain_loop(nn.parallel.DistributedDataParallel(model), optimizer, dist.get_rank())
    report(model, dist.get_world_size())
    dist.destroy_process_group()


def with_horovod():
    hvd.init()
    model, optimizer = new_model()
    plain_loop(model, hvd.DistributedOptimizer(optimizer), hvd.rank())
    report(model, hvd.size())


class WaysIn(Case):
    def check(self, way):
        command = ["env", f"--chdir={self.folder}", *program(way)]
        alone = re.findall(r"1 ranks gave (\w+)", self.succeeds(command))
        mpirun = ["lockstep-mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
        output = "".join(self.succeeds(start + command) for start in (launch(2), launch(2, "mpi"), torchrun(2), mpirun))
        together = re.findall(r"2 ranks gave (\w+)", output)
        self.assertEqual((len(alone), len(together), len(set(together))), (1, 8, 1), output)
        return alone[0], together[0]

    def test_run(self):
        self.assertEqual(*self.check(with_run))

    def test_ddp(self):
        self.assertNotEqual(*self.check(with_ddp))

    def test_horovod(self):
        self.assertNotEqual(*self.check(with_horovod))

    def test_the_nccl_plugin_finds_torchs_nccl(self):
        self.fails_with("nccl carries only GPU memory", program(with_run), LOCKSTEP_COMM="nccl")

    def test_the_command_reads_utf_16(self):
        experiment = self.folder / "saved.toml"
        for encoding in ("utf-16-le", "utf-16-be"):
            experiment.write_text("\ufeff'café' = 1", encoding)
            self.fails_with("café", ["lockstep", "train", experiment])

    def test_the_command(self):
        self.succeeds(["lockstep", "study", "quickstart", f"--out={self.folder}/study"])
        short = ["--dataset=fashion-mnist", f"--data-dir={Path('data/sample').absolute()}", "--epochs=1"]
        runs = [self.folder / comm for comm in ("gloo", "mpi")]
        for run in runs:
            self.succeeds(["lockstep", "train", "mlp_mnist_4gpu", *short, f"--comm={run.name}", f"--out={run}"])
        self.assertIn("same bits", self.succeeds(["lockstep", "diff", *runs]))
        self.succeeds(["lockstep", "compare", *runs, f"--out={self.folder}/report"])
        self.assertRegex(self.succeeds(["lockstep", "doctor"]), r"nccl +NCCL 2\.")


if __name__ == "__main__":
    main()
