"""Networks for static quantization. Their inputs are noise: they test a compiler, not a model's accuracy."""

import torch
from torch import nn
from torch.nn import functional


def mlp():
    """No size is a multiple of four, but for the first layer's depth."""
    layers = nn.Sequential(nn.Linear(100, 257), nn.ReLU(), nn.Linear(257, 10))
    return layers.eval(), (torch.randn(33, 100),)


def _convolution(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


def _stage(inputs, outputs, size=3):
    return nn.Sequential(_convolution(inputs, outputs, size), nn.BatchNorm2d(outputs), nn.ReLU())


class DenseUNet(nn.Module):
    """Its cats are nested, and all but the last have several users."""

    def __init__(self):
        super().__init__()
        self.stem = _stage(3, 16)
        self.dense = nn.ModuleList([_stage(16, 8), _stage(24, 8)])
        self.coarse = _stage(32, 32)
        self.lateral = _stage(32, 16, size=1)
        self.merge = _stage(48, 16)
        self.head = nn.Conv2d(48, 4, 1)

    def forward(self, image):
        features = self.stem(image)
        for stage in self.dense:
            features = torch.cat([features, stage(features)], dim=1)
        coarse = self.coarse(functional.max_pool2d(features, 2))
        scales = [functional.interpolate(coarse, scale_factor=2.0), self.lateral(features)]
        return self.head(torch.cat([self.merge(torch.cat(scales, dim=1)), features], dim=1))


def unet():
    return DenseUNet().eval(), (torch.randn(1, 3, 32, 32),)


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _convolution(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        shortcut = [_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, x):
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """Its parameters have the names of timm's checkpoints."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = _convolution(3, 64, 7, stride=2), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Residual(64, 64), Residual(64, 64))
        self.layer2 = nn.Sequential(Residual(64, 128), Residual(128, 128))
        self.layer3 = nn.Sequential(Residual(128, 256), Residual(256, 256))
        self.layer4 = nn.Sequential(Residual(256, 512), Residual(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, image):
        x = functional.max_pool2d(self.bn1(self.conv1(image)).relu(), 3, stride=2, padding=1)
        for layer in (self.layer1, self.layer2, self.layer3, self.layer4):
            x = layer(x)
        return self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))


def resnet18():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval(), (torch.randn(1, 3, 224, 224),)
