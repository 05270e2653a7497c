"""PointNet (Qi et al., 2017) without its alignment networks: a shared MLP, then a maximum."""

from torch import nn

from models.network import Backbone, BackboneShape

WIDTHS = (32, 64, 256)
POOLED_WIDTH = 256


def build(shape: BackboneShape) -> Backbone:
    """Build the network. Each pixel of its input is a point."""
    layers: list[nn.Module] = []
    inputs = 3
    for position, nominal in enumerate((*WIDTHS, POOLED_WIDTH), start=1):
        outputs = shape.channels(nominal)
        layers.append(nn.Conv2d(inputs, outputs, 1, bias=False))
        if position == len(WIDTHS):
            # Pooling first spares the widest layer a normalisation of every point.
            layers.append(nn.AdaptiveMaxPool2d(1))
        layers += [shape.norm_layer(outputs), nn.ReLU()]
        inputs = outputs
    return Backbone(*layers, out_channels=inputs)
