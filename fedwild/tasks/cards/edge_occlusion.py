"""The card of occlusion edges."""

from fedwild.families.dense import DenseCard


class Card(DenseCard):
    """Where one surface hides another."""
