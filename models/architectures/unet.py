"""A small U-Net (Ronneberger et al., 2015), which answers at the image's own size."""

from collections.abc import Mapping

from models.dense import DenseNetwork
from models.network import Parts
from models.trunks import trunk_for


def build(parts: Parts, channels: Mapping[str, int]) -> DenseNetwork:
    """Build the network, with so many channels for each target."""
    return DenseNetwork(trunk_for(parts, stride=1, width=16), channels, parts.shape)
