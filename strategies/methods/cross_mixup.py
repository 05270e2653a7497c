"""Relays averaged latents and labels between sites."""

import torch

from fedwild.methods.cross_mixup import ROWS, CrossMixupOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Stage
from strategies.sharing import Relay


class LatentBank(Relay):
    """A row is a group's mean latent and mean one-hot label."""


def stages(options: CrossMixupOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    template = {
        "counts": torch.zeros(ROWS),
        "latents": torch.zeros(ROWS, model_spec.skeleton().latent_size),
        "labels": torch.zeros(ROWS, model_spec.classes),
    }
    return [LatentBank("latent_means", template, seed)]
