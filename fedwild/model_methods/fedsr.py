"""Adds the latents' spread, and a Gaussian for each class."""

from collections.abc import Callable

from torch import nn

from fedwild.methods.fedsr import FedSROptions
from models.network import Network


def build(options: FedSROptions, inner: Callable[[], Network]) -> Network:
    """Return the model to use."""
    model = inner()
    model.branches["spread"] = nn.Linear(model.backbone.out_channels, model.latent_size)
    priors = nn.Embedding(model.classes, 2 * model.latent_size)
    nn.init.zeros_(priors.weight)
    model.add_module("class_priors", priors)
    return model
