"""ResNet with one block a stage, as in DapperFL's Digits experiment."""

from models.backbones import resnet
from models.network import Backbone, BackboneShape


def build(shape: BackboneShape) -> Backbone:
    """Build the network."""
    return resnet(shape, blocks_per_stage=1)
