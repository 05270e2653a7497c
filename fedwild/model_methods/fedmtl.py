"""Adds the encoders that the targets will be split among."""

from collections.abc import Callable

from fedwild.methods.fedmtl import FedMTLOptions
from models.dense import DenseNetwork


def build(options: FedMTLOptions, inner: Callable[[], DenseNetwork]) -> DenseNetwork:
    """Return the model to use."""
    model = inner()
    model.adopt([inner() for _ in range(options.groups - 1)], [0] * len(model.decoders))
    return model
