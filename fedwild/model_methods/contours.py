"""Puts `Contours` before the backbone's first convolution."""

from collections.abc import Callable

from torch import nn

from fedwild.methods.contours import ContoursOptions
from models.contours import CHANNELS, Contours
from models.network import Network


def build(options: ContoursOptions, inner: Callable[[], Network]) -> Network:
    """Return the model to use."""
    model = inner()
    first = next(iter(model.backbone), None)
    if isinstance(first, nn.Conv2d):
        size, stride = first.kernel_size[0], first.stride[0]
        wider = nn.Conv2d(CHANNELS, first.out_channels, size, stride, size // 2, bias=False)
        model.backbone[0] = nn.Sequential(Contours(options.window), wider)
    return model
