"""lockstep.optimize against the same modules on torch's kernels, in float64."""

import copy
import io

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import lockstep
from programs_for_test import Case, digest, launch, main, program


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2d(3, 16, (5, 3), 2, 1),
            nn.BatchNorm2d(16, eps=0.1, momentum=0.3),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(3, 1, 1),
        )
        self.second = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16))
        self.uncovered = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding="same", groups=4),
            nn.Conv2d(16, 16, 3, padding=1, padding_mode="reflect"),
            nn.BatchNorm2d(16, momentum=None, affine=False),
            nn.MaxPool2d(2, ceil_mode=True),
        )
        self.pool, self.mix, self.head = nn.AdaptiveAvgPool2d(1), nn.Linear(16, 16, bias=False), nn.Linear(16 * 16, 5)

    def forward(self, images):
        x = self.first(images)
        y = checkpoint(self.second, x, use_reentrant=False)
        y += x
        y = self.mix(self.uncovered(y).movedim(1, -1)).movedim(-1, 1) * self.pool(x)
        return self.head(y.flatten(1))


class Flattens(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(3, 4, 3)

    def forward(self, images):
        return self.convolution(images).view(len(images), -1)


def train(out):
    model, data = lockstep.optimize(Net()), torch.utils.data.TensorDataset(torch.randn(24, 3, 16, 16))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with lockstep.Run(model, optimizer, replicas=3, out=out) as run:
        for step in run.steps(data, batch_size=2):
            for (images,) in step:
                run.backward(model(images).square().mean())
            optimizer.step()


def nodes_of(node):
    return {node.name()}.union(*(nodes_of(one) for one, _ in node.next_functions if one)) if node else set()


class Optimize(Case):
    def assert_alike(self, plain, images):
        ours, plain = lockstep.optimize(copy.deepcopy(plain)), plain.double()
        outputs = [ours(images), plain(images.double())]
        for output in outputs:
            output.square().mean().backward()
        gradients = [[parameter.grad for parameter in model.parameters()] for model in (ours, plain)]
        for pair in outputs, gradients, [ours.state_dict(), plain.state_dict()]:
            torch.testing.assert_close(*pair, rtol=1e-4, atol=1e-5, check_dtype=False)
        return ours, outputs[0]

    def test_it_trains_and_tests_as_the_plain_module_on_our_kernels(self):
        _, output = self.assert_alike(Net(), torch.randn(8, 3, 16, 16))
        kernels = {"Linear", "Convolve", "BatchNorm", "MaxPool", "AverageOverPixels"}
        self.assertLessEqual({f"{name}Backward" for name in kernels}, nodes_of(output.grad_fn))
        self.assert_alike(Net().eval(), torch.randn(8, 3, 16, 16))

    def test_a_module_may_still_view_its_images_as_rows(self):
        self.assert_alike(Flattens(), torch.randn(2, 3, 6, 6))

    def test_the_state_dict_is_unchanged_and_the_module_can_be_saved(self):
        model, file, images = Net().eval(), io.BytesIO(), torch.randn(2, 3, 16, 16)
        before = {name: (one.data_ptr(), one.stride()) for name, one in model.state_dict().items()}
        self.assertIs(lockstep.optimize(model), model)
        self.assertEqual({name: (one.data_ptr(), one.stride()) for name, one in model.state_dict().items()}, before)
        torch.save(model, file)
        with torch.inference_mode():
            self.assertTrue(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(images).equal(model(images)))

    def test_other_types_autocast_and_compilers_get_torchs_kernels(self):
        plain, images = Flattens(), torch.randn(2, 3, 6, 6)
        ours = lockstep.optimize(copy.deepcopy(plain))
        with torch.autocast("cpu"):
            self.assertTrue(ours(images).equal(plain(images)))
        self.assertTrue(torch.compile(ours, backend="eager", fullgraph=True)(images).equal(plain(images)))
        self.assertTrue(ours.double()(images.double()).equal(plain.double()(images.double())))

    def test_it_keeps_the_bits_on_any_placement(self):
        self.succeeds(program(train, out=f"{self.folder}/1"))
        self.succeeds(launch(2, "shm") + program(train, out=f"{self.folder}/2"))
        self.assertEqual(digest(self.folder / "1"), digest(self.folder / "2"))


if __name__ == "__main__":
    main()
