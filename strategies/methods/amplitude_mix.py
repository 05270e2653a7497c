"""Relays averaged amplitudes between sites."""

import torch

from fedwild.methods.amplitude_mix import ROWS, AmplitudeMixOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Stage
from strategies.sharing import Relay


class AmplitudeBank(Relay):
    """A row is the low half-spectrum of each colour."""


def stages(options: AmplitudeMixOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    radius = options.radius(model_spec.image_size)
    amplitudes = torch.zeros(ROWS, model_spec.input.channels, 2 * radius + 1, radius + 1)
    return [
        AmplitudeBank("amplitudes", {"counts": torch.zeros(ROWS), "amplitudes": amplitudes}, seed)
    ]
