"""Options for semantic segmentation."""

from fedwild.families.dense import DenseOptions


class SegmentationOptions(DenseOptions):
    """A class for each pixel."""
