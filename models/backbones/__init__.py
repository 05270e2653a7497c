"""Backbones, a module each, named by `model=NAME`, and the blocks that they share."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class BackboneShape:
    """What a backbone is built to."""

    width: float = 1.0
    norm: Literal["batch", "group"] = "batch"
    image_size: int = 32

    def channels(self, nominal: int) -> int:
        """Scale a layer's published channel count by the width factor."""
        return max(2, round(nominal * self.width))

    def norm_layer(self, channels: int) -> nn.Module:
        """Return the normalisation for a layer of this many channels."""
        # One group, because any subset of its channels is then a valid layer too.
        return nn.BatchNorm2d(channels) if self.norm == "batch" else nn.GroupNorm(1, channels)


class Backbone(nn.Sequential):
    """Maps images to a feature map with `out_channels` channels."""

    mixed_precision = False
    """It computes in bfloat16 while it trains. What it gives is float32 all the same."""
    channel_step = 1
    """Its widths that are multiples of this stay so when it is pruned."""

    def __init__(self, *layers: nn.Module, out_channels: int) -> None:
        super().__init__(*layers)
        self.out_channels = out_channels

    def features(self, inputs: Tensor) -> Tensor:
        """Return a vector for each RGB image in [0, 1]: its feature map's average."""
        with self.precision(inputs):
            maps: Tensor = self(inputs * 2 - 1).to(inputs.dtype)
        return maps.mean(dim=(2, 3)) if maps.ndim == 4 else maps

    def maps(self, inputs: Tensor) -> list[Tensor]:
        """Return the last feature map of each size for RGB images in [0, 1], the finest first."""
        maps: dict[tuple[int, ...], Tensor] = {}
        values = inputs * 2 - 1
        for layer in self:
            with self.precision(inputs):
                values = layer(values)
            if values.ndim == 4:
                maps[tuple(values.shape[2:])] = values
        found = maps.values() if values.ndim == 4 else [values[:, :, None, None]]
        return [each.to(inputs.dtype) for each in found]

    def precision(self, inputs: Tensor) -> AbstractContextManager[object]:
        """Return the context in which its layers run."""
        is_mixed = self.mixed_precision and self.training
        return torch.autocast(inputs.device.type, torch.bfloat16) if is_mixed else nullcontext()

    def levels(self, shape: BackboneShape) -> list[tuple[int, int]]:
        """Return the channels and the side of each of the `maps`."""
        device, was_training = next(self.parameters()).device, self.training
        with torch.no_grad():
            maps = self.eval().maps(torch.zeros(1, 3, *[shape.image_size] * 2, device=device))
        self.train(was_training)
        return [(each.shape[1], each.shape[2]) for each in maps]

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that did not start at random."""
        return []


def conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    """Return a padded convolution without bias, for use beside a normalisation."""
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


def conv_block(inputs: int, outputs: int, shape: BackboneShape) -> list[nn.Module]:
    """Return a convolution, its normalisation and a ReLU."""
    return [conv3x3(inputs, outputs), shape.norm_layer(outputs), nn.ReLU()]


def projection(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    """Return a shortcut's strided 1 x 1 convolution."""
    # The stride is a layer of its own, because oneDNN's strided 1 x 1 backward pass corrupts
    # memory on channels-last inputs with few channels, which pruning produces.
    return nn.Sequential(nn.AvgPool2d(1, stride), nn.Conv2d(inputs, outputs, 1, bias=False))


STAGES = ((64, 1), (128, 2), (256, 2), (512, 2))  # width, stride
LARGEST_SMALL_IMAGE = 64


class BasicBlock(nn.Module):
    """Two convolutions beside a shortcut, which is projected when the block has a stride."""

    def __init__(self, inputs: int, outputs: int, stride: int, shape: BackboneShape) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            conv3x3(inputs, outputs, stride),
            shape.norm_layer(outputs),
            nn.ReLU(),
            conv3x3(outputs, outputs),
            shape.norm_layer(outputs),
        )
        self.shortcut = nn.Sequential()
        if stride != 1:
            self.shortcut.append(projection(inputs, outputs, stride))
            self.shortcut.append(shape.norm_layer(outputs))

    def forward(self, features: Tensor) -> Tensor:
        result: Tensor = self.residual(features) + self.shortcut(features)
        return result.relu()


def resnet(shape: BackboneShape, blocks_per_stage: int) -> Backbone:
    """Build a ResNet whose stem suits the image size."""
    inputs = shape.channels(STAGES[0][0])
    layers = _stem(inputs, shape)
    for nominal, stride in STAGES:
        width = shape.channels(nominal)
        layers.append(BasicBlock(inputs, width, stride, shape))
        layers += [BasicBlock(width, width, 1, shape) for _ in range(blocks_per_stage - 1)]
        inputs = width
    return Backbone(*layers, out_channels=inputs)


def _stem(width: int, shape: BackboneShape) -> list[nn.Module]:
    if shape.image_size <= LARGEST_SMALL_IMAGE:
        return [conv3x3(3, width), shape.norm_layer(width), nn.ReLU()]
    return [
        nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False),
        shape.norm_layer(width),
        nn.ReLU(),
        nn.MaxPool2d(3, stride=2, padding=1),
    ]
