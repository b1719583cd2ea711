"""The examples at their real size, for .ci/full. They need transformers, and LOCKSTEP_DATA or the internet."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import torch

from examples_test import EXAMPLES, losses
from programs_for_test import Case, digest, free_port, launch, main

HOROVOD = Path(os.environ["HOROVOD_PREFIX"], "bin")


def real_horovod(processes):
    return [HOROVOD / "mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1", "-n", str(processes), HOROVOD / "python"]


class RealData(Case):
    def data(self, name, first_file):
        root = Path(os.environ.get("LOCKSTEP_DATA", self.folder))
        self.succeeds(["lockstep", "fetch", name, f"--data-dir={root}"])
        return next(file.parent for file in sorted(root.rglob(first_file)) if "fashion" not in str(file))

    def stock(self, script, *changes):
        text = (EXAMPLES / script).read_text()
        for ours, theirs in changes:
            self.assertIn(ours, text)
            text = text.replace(ours, theirs)
        (self.folder / script).write_text(text)
        return self.folder / script

    def test_mlp_has_the_losses_of_ddp(self):
        flags = [self.data("mnist", "train-images-idx3-ubyte*"), "--epochs=2"]
        stock = self.stock("mnist_ddp.py", ("import lockstep", ""), ('("lockstep"', '("gloo"'))
        ours, theirs = (
            losses(self.succeeds([sys.executable, path, *flags], MASTER_PORT=str(free_port()), GLOO_SOCKET_IFNAME="lo"))
            for path in (EXAMPLES / "mnist_ddp.py", stock)
        )
        print(ours, theirs)
        self.assertEqual(len(ours), 2)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5)

    def test_resnet50_has_the_first_loss_of_horovod(self):
        flags = [self.data("cifar10", "data_batch_1.bin"), "--epochs=1", "--steps-per-epoch=1"]
        ours = losses(self.succeeds([*launch(4), sys.executable, EXAMPLES / "resnet50_horovod.py", *flags]))
        stock = self.stock("resnet50_horovod.py", ("import lockstep.horovod", "import horovod"))
        theirs = losses(self.succeeds([*real_horovod(4), stock, *flags]))
        print(ours, theirs)
        self.assertEqual(len(ours), 1)
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=0)

    def test_the_real_horovod_passes_our_checks_of_its_interface(self):
        command = [*real_horovod(3), Path(__file__).with_name("horovod_test.py"), "call", "shared", "{}"]
        self.assertEqual(self.succeeds(command, TEST_HOROVOD="1").count("passed"), 3)

    def test_language_model_gives_one_digest(self):
        def command(out):
            length = ["--context=32", "--steps-per-epoch=4", "--checkpoint-every=2", "--device=cpu"]
            return [sys.executable, EXAMPLES / "finetune_gpt2.py", "LICENSE", f"--out={self.folder / out}", *length]

        digests = set()
        for processes, comm in ((1, "gloo"), (2, "gloo"), (3, "gloo"), (2, "mpi"), (3, "mpi")):
            self.succeeds(launch(processes, comm) + command("whole"))
            digests.add(digest(self.folder / "whole"))
            subprocess.run(["rm", "-r", self.folder / "whole"], check=True)

        victim = self.start(launch(2, "mpi") + command("killed"))
        self.await_file(self.folder / "killed/checkpoints/step-000000000002.safetensors")
        newest = subprocess.check_output(["pgrep", "--newest", "--parent", str(victim.pid)])
        os.kill(int(newest), signal.SIGKILL)
        self.assertRegex(self.finish(victim)[0], "rank 1 .*died")
        self.assertIn("after step 2", self.succeeds(launch(3) + command("killed")))
        print(digests)
        self.assertEqual(digests, {digest(self.folder / "killed")})


if __name__ == "__main__":
    main()
