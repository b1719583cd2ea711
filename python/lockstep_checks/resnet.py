"""The layers of torchvision's ResNets, for a host that has PyTorch alone."""

import torch
from torch import nn


def unit(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            path = [unit(inputs, width, 1), unit(width, width, 3, stride), unit(width, self.outputs, 1)]
        else:
            path = [unit(inputs, width, 3, stride), unit(width, width, 3)]
        self.path = nn.Sequential(*(layer for one in path[:-1] for layer in (one, nn.ReLU(inplace=True))), path[-1])
        self.shortcut = nn.Identity() if inputs == self.outputs else unit(inputs, self.outputs, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.path(x).add_(self.shortcut(x)).relu_()


def resnet(layers: list[nn.Module], blocks: tuple[int, ...], bottleneck: bool, classes: int) -> nn.Module:
    """`layers` are the stem."""
    inputs = 64
    for stage, count in enumerate(blocks):
        for index in range(count):
            block = Block(inputs, 64 << stage, 2 if stage > 0 and index == 0 else 1, bottleneck)
            layers.append(block)
            inputs = block.outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


def resnet50() -> nn.Module:
    return resnet([unit(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], (3, 4, 6, 3), True, 1000)


def resnet18_for_cifar() -> nn.Module:
    return resnet([unit(3, 64, 3), nn.ReLU(inplace=True)], (2, 2, 2, 2), False, 10)
