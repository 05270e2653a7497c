"""ResNet with one block a stage, as in DapperFL's Digits experiment."""

from models.backbones import Backbone, BackboneShape, resnet


def build(shape: BackboneShape) -> Backbone:
    """Build the network."""
    return resnet(shape, blocks_per_stage=1)
