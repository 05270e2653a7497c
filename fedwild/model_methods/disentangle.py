"""Adds the style branch, and the layer that reads colour statistics from its code."""

from collections.abc import Callable

from torch import nn

from fedwild.methods.disentangle import DisentangleOptions
from models.network import Network

COLOUR_STATISTICS = 6


def build(options: DisentangleOptions, inner: Callable[[], Network]) -> Network:
    """Return the model to use."""
    model = inner()
    model.branches["style"] = nn.Linear(model.backbone.out_channels, options.style_size)
    model.add_module("style_reader", nn.Linear(options.style_size, COLOUR_STATISTICS))
    return model
