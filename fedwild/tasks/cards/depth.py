"""Options for depth estimation."""

from fedwild.families.dense import DenseOptions


class DepthOptions(DenseOptions):
    """Each pixel's distance from the camera."""
