"""Adds BYOL's projector and predictor."""

from collections.abc import Callable

from fedwild.methods.byol import BYOLOptions
from models.network import Network
from models.vector_network import PROJECTION, projector


def build(options: BYOLOptions, inner: Callable[[], Network]) -> Network:
    """Return the model to use."""
    model = inner()
    model.add_module("projector", projector(model.latent_size))
    model.add_module("predictor", projector(PROJECTION))
    return model
