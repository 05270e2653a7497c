"""The card of surface normals."""

from fedwild.families.dense import DenseCard


class Card(DenseCard):
    """The direction that each pixel's surface faces."""
