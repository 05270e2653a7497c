"""A ResNet that rises to a heatmap for each joint (Xiao et al., 2018), with skips."""

from collections.abc import Mapping

from models.dense import DenseNetwork
from models.network import Parts
from models.trunks import trunk_for


def build(parts: Parts, channels: Mapping[str, int]) -> DenseNetwork:
    """Build the network, with so many channels for each target."""
    return DenseNetwork(trunk_for(parts, stride=4, width=128), channels, parts.shape)
