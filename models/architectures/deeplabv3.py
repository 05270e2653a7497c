"""DeepLabV3 (Chen et al., 2017): torchvision's atrous pyramid, with the skip of V3+."""

from collections.abc import Mapping

from models.dense import DenseNetwork
from models.network import Parts
from models.trunks import trunk_for


def build(parts: Parts, channels: Mapping[str, int]) -> DenseNetwork:
    """Build the network, with so many channels for each target."""
    return DenseNetwork(trunk_for(parts, stride=4, width=128, atrous=True), channels, parts.shape)
