"""ResNet with two blocks a stage, as in DapperFL's Office-Caltech experiment."""

from models.backbones import Backbone, BackboneShape, resnet


def build(shape: BackboneShape) -> Backbone:
    """Build the network."""
    return resnet(shape, blocks_per_stage=2)
