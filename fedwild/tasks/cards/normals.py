"""Options for surface normals."""

from fedwild.families.dense import DenseOptions


class NormalsOptions(DenseOptions):
    """The direction that each pixel's surface faces."""
