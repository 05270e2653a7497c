"""The card of 2D keypoints."""

from fedwild.families.dense import DenseCard


class Card(DenseCard):
    """How much each pixel is a corner or a blob."""
