"""Small convolutional networks, each with the ops of one family."""

import torch
from torch import nn
from torch.nn import functional

from zoo.convolutional import Residual


def _stage(inputs, outputs, size=3, groups=1, activation=nn.ReLU):
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), activation())


class Classifier(nn.Module):
    """Residual sums with and without a projection, a cat, and each kind of pool."""

    def __init__(self):
        super().__init__()
        self.stem, self.side = _stage(3, 16), _stage(16, 16, 1)
        self.same, self.halving = Residual(16, 16), Residual(32, 64)
        self.head = nn.Linear(64, 16)

    def forward(self, image):
        x = self.same(functional.max_pool2d(self.stem(image), 3, 2, 1))
        x = torch.cat([x, self.side(functional.avg_pool2d(x, 3, 1, 1))], 1)
        return self.head(self.halving(x).mean((2, 3)))


class Mobile(nn.Module):
    """An inverted residual with a depthwise convolution, hard swishes, and squeeze and excitation."""

    def __init__(self):
        super().__init__()
        self.stem = _stage(3, 16, activation=nn.Hardswish)
        self.expand = nn.Sequential(_stage(16, 32, 1, 1, nn.Hardswish), _stage(32, 32, 3, 32, nn.SiLU))
        squeeze = nn.AdaptiveAvgPool2d(1), nn.Conv2d(32, 16, 1), nn.ReLU()
        self.gate = nn.Sequential(*squeeze, nn.Conv2d(16, 32, 1), nn.Hardsigmoid())
        self.project, self.head = _stage(32, 16, 1, 1, nn.Identity), nn.Conv2d(16, 16, 1)

    def forward(self, image):
        wide = self.expand(x := self.stem(image))
        return self.head(x + self.project(wide * self.gate(wide)))


class UNet(nn.Module):
    """Skips that are joined with each kind of upsampling."""

    def __init__(self):
        super().__init__()
        self.fine, self.coarse = _stage(3, 16), _stage(16, 16, groups=2)
        self.up, self.head = nn.ConvTranspose2d(16, 16, 2, 2), nn.Conv2d(64, 16, 3, padding=1)

    def forward(self, image):
        coarse = self.coarse(functional.max_pool2d(fine := self.fine(image), 2))
        resized = [functional.interpolate(coarse, scale_factor=2, mode=x) for x in ("nearest", "bilinear")]
        return self.head(torch.cat([fine, self.up(coarse), *resized], 1))


def built(kind):
    """With batch norms whose channels differ, as trained ones do."""
    torch.manual_seed(0)
    network = kind().eval().requires_grad_(False)
    for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.weight.uniform_(-2, 2), norm.bias.normal_(0, 0.3)
        norm.running_mean.normal_(0, 0.2), norm.running_var.uniform_(0.2, 1)
    return network
