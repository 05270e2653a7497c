"""The card of depth estimation."""

from fedwild.families.dense import DenseCard


class Card(DenseCard):
    """Each pixel's distance from the camera."""
