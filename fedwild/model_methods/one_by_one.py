"""Gives each target its own trunk."""

from collections.abc import Callable

from fedwild.methods.one_by_one import OneByOneOptions
from models.dense import DenseNetwork


def build(options: OneByOneOptions, inner: Callable[[], DenseNetwork]) -> DenseNetwork:
    """Return the model to use."""
    model = inner()
    targets = range(len(model.decoders))
    model.adopt([inner() for _ in targets[1:]], targets)
    return model
