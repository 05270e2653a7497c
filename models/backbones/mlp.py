"""Two dense layers on the raw pixels, without normalisation, as in IRM's experiments."""

from torch import nn

from models.network import Backbone, BackboneShape

HIDDEN = 256


def build(shape: BackboneShape) -> Backbone:
    """Build the network."""
    width = shape.channels(HIDDEN)
    return Backbone(
        nn.Flatten(),
        nn.Linear(shape.inputs * shape.image_size**2, width),
        nn.ReLU(),
        nn.Linear(width, width),
        nn.ReLU(),
        out_channels=width,
    )
