"""The card of texture edges."""

from fedwild.families.dense import DenseCard


class Card(DenseCard):
    """The strength of the image's edges."""
