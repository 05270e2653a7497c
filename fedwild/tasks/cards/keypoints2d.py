"""Options for 2D keypoints."""

from fedwild.families.dense import DenseOptions


class Keypoints2DOptions(DenseOptions):
    """How much each pixel is a corner or a blob."""
