"""The card of reshading."""

from fedwild.families.dense import DenseCard


class Card(DenseCard):
    """The scene without its colours, lit from the camera."""
