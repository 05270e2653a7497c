"""Options for autoencoder."""

from fedwild.families.dense import DenseOptions


class AutoencoderOptions(DenseOptions):
    """The image itself, through the model."""
