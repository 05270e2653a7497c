"""Adds a low-rank term to each attention layer's queries, keys and values."""

from collections.abc import Callable

from fedwild.errors import InputError
from fedwild.methods.lora import LoRAOptions
from models.encoders import FrozenBackbone
from models.lora import LoraBackbone
from models.network import Network


def build(options: LoRAOptions, inner: Callable[[], Network]) -> Network:
    """Return the model to use."""
    model = inner()
    frozen = model.backbone
    assert isinstance(frozen, FrozenBackbone)
    layers = {path: each for path, each in frozen.linear_layers().items() if path.endswith(".qkv")}
    if not layers:
        raise InputError(
            "lora needs a vision transformer, and model.encoder has no attention layer. Choose "
            "one such as facebook/dinov2-small, or use recipe=linear_probe."
        )
    model.backbone = LoraBackbone(frozen, layers, options.rank)
    return model
