"""A small U-Net's way down (Ronneberger et al., 2015), which begins at the image's own size."""

from torch import nn

from models.backbones import conv_block
from models.network import Backbone, BackboneShape

WIDTHS = (16, 32, 48, 64, 96)


def build(shape: BackboneShape) -> Backbone:
    """Build the network."""
    inputs = shape.channels(WIDTHS[0])
    layers: list[nn.Module] = [*conv_block(shape.inputs, inputs, shape)]
    for nominal in WIDTHS[1:]:
        width = shape.channels(nominal)
        layers.append(nn.MaxPool2d(2, ceil_mode=True))
        layers += [*conv_block(inputs, width, shape), *conv_block(width, width, shape)]
        inputs = width
    return Backbone(*layers, out_channels=inputs)
