"""Relays averaged styles between sites."""

import torch

from fedwild.methods.style_mix import ROWS, StyleMixOptions
from fedwild.model_spec import ModelSpec
from fedwild.training.styles import early_layers
from strategies.contracts import Stage
from strategies.sharing import Relay


class StyleBank(Relay):
    """A row is one site's channel means and deviations, at each early layer."""


def stages(options: StyleMixOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    template = {
        f"{name}/{kind}": torch.zeros(ROWS, len(layer.weight))
        for name, layer in early_layers(model_spec.skeleton(), options.layers).items()
        for kind in ("mean", "std")
    }
    return [StyleBank("styles", template | {"counts": torch.zeros(ROWS)}, seed)]
