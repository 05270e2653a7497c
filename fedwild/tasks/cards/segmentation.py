"""The card of semantic segmentation."""

from fedwild.families.dense import DenseCard


class Card(DenseCard):
    """A class for each pixel."""
