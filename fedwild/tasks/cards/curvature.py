"""The card of principal curvature."""

from fedwild.families.dense import DenseCard


class Card(DenseCard):
    """How each pixel's surface bends."""
