"""Adds MoCo's projector."""

from collections.abc import Callable

from fedwild.methods.mocosfl import MocoSFLOptions
from models.network import Network
from models.vector_network import projector


def build(options: MocoSFLOptions, inner: Callable[[], Network]) -> Network:
    """Return the model to use."""
    model = inner()
    model.add_module("projector", projector(model.latent_size))
    return model
