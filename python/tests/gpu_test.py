"""A Python ResNet-18 gives one digest on any number of GPUs, for .ci/full, which runs it on the double."""

import os
import signal

import torch
import torchvision

import lockstep
from programs_for_test import Case, digest, launch, main, program


def train(out, kill_at=None):
    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.rand(36, 3, 32, 32), torch.randint(10, (36,)))
    model = torchvision.models.resnet18(num_classes=10)
    model.fc = torch.nn.Sequential(torch.nn.Dropout(0.2), model.fc)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    with lockstep.Run(model, optimizer, replicas=3, device="cuda", out=out, checkpoint_every=1) as run:
        for step in run.steps(data, batch_size=4):
            if (step.index, run.rank) == (kill_at, 1):
                os.kill(os.getpid(), signal.SIGKILL)
            for x, y in step:
                assert x.is_cuda
                run.backward(torch.nn.functional.cross_entropy(model(x), y))
            optimizer.step()


class Gpus(Case):
    def test_one_digest(self):
        places = [(1, "nccl"), (2, "nccl"), (3, "nccl"), (2, "gloo"), (3, "mpi")]
        outs = [str(self.folder / f"{comm}{processes}") for processes, comm in places]
        for place, out in zip(places, outs, strict=True):
            self.succeeds(launch(*place) + program(train, out=out))
        killed = str(self.folder / "killed")
        self.fails_with("rank 1 .*died", launch(3, "nccl") + program(train, out=killed, kill_at=2))
        self.assertIn("resuming", self.succeeds(launch(2, "nccl") + program(train, out=killed)))
        print(digest(killed))
        self.assertEqual({digest(out) for out in outs}, {digest(killed)})


if __name__ == "__main__":
    main()
