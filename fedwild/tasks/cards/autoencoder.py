"""The card of the autoencoder."""

from fedwild.families.dense import DenseCard


class Card(DenseCard):
    """The image itself, through the model."""
