"""ResNet with two blocks a stage, as in DapperFL's Office-Caltech experiment."""

from models.backbones import resnet
from models.network import Backbone, BackboneShape


def build(shape: BackboneShape) -> Backbone:
    """Build the network."""
    return resnet(shape, blocks_per_stage=2)
