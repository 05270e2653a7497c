"""Puts dropout before the model's head."""

from collections.abc import Callable

from fedwild.methods.mc_dropout import MCDropoutOptions
from models.dropout_head import DropoutHead
from models.network import Network


def build(options: MCDropoutOptions, inner: Callable[[], Network]) -> Network:
    """Return the model to use."""
    model = inner()
    if options.rate:
        model.head = DropoutHead(model.head, model.latent_size, options.rate, options.passes)
    return model
