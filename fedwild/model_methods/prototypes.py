"""Puts class centres in place of the linear head."""

from collections.abc import Callable

from fedwild.methods.prototypes import PrototypesOptions
from models.network import Network
from models.prototype_head import PrototypeHead


def build(options: PrototypesOptions, inner: Callable[[], Network]) -> Network:
    """Return the model to use."""
    model = inner()
    model.head = PrototypeHead(model.latent_size, model.classes)
    return model
