"""Options for occlusion edges."""

from fedwild.families.dense import DenseOptions


class EdgeOcclusionOptions(DenseOptions):
    """Where one surface hides another."""
