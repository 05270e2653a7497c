"""Options for texture edges."""

from fedwild.families.dense import DenseOptions


class EdgeTextureOptions(DenseOptions):
    """The strength of the image's edges."""
