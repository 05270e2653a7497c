"""Four convolutions: quick on a CPU, for images of up to about 64 pixels."""

from torch import nn

from models.backbones import conv3x3
from models.network import Backbone, BackboneShape

WIDTHS = (32, 64, 96, 128)


def build(shape: BackboneShape) -> Backbone:
    """Build the network."""
    layers: list[nn.Module] = []
    inputs = shape.inputs
    for position, nominal in enumerate(WIDTHS, start=1):
        outputs = shape.channels(nominal)
        layers.append(conv3x3(inputs, outputs))
        if position < len(WIDTHS):
            # Pooling first leaves the normalisation a quarter of the values.
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
        layers += [shape.norm_layer(outputs), nn.ReLU()]
        inputs = outputs
    backbone = Backbone(*layers, out_channels=inputs)
    # With channels left over from a CPU's vectors, level 2 would be slower than level 1.
    backbone.channel_step = 8 if shape.width >= 1 else 1
    return backbone
