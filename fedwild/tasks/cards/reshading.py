"""Options for reshading."""

from fedwild.families.dense import DenseOptions


class ReshadingOptions(DenseOptions):
    """The scene without its colours, lit from the camera."""
