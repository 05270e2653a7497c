"""Options for principal curvature."""

from fedwild.families.dense import DenseOptions


class CurvatureOptions(DenseOptions):
    """How each pixel's surface bends."""
