"""Builds the backbone of a run that has a pretrained encoder."""

from functools import lru_cache, partial
from pathlib import Path

import torch
from safetensors.torch import load
from torch import nn

from fedwild.config.sections import ModelOptions, ResolvedEncoder
from fedwild.encoders import store
from fedwild.errors import InputError
from fedwild.seeding import seeded_initialisation
from models.encoders import Encoder, FrozenBackbone, LayerSizes, PatchBackbone, TunedBackbone
from models.network import Backbone


def backbone_of(model: ModelOptions, cache: Path | None, *, pretrained: bool) -> Backbone:
    """Return the backbone. A fine-tuned one has random weights unless `pretrained`."""
    if (encoder := model.resolved) is None:
        raise InputError(
            "The config's encoder has not been looked up. Start it with `fedwild run`."
        )
    if model.frozen:
        lazily = partial(_shared, encoder, cache), partial(_linear_layers, encoder)
        if model.backbone:
            return PatchBackbone(*lazily, _patch_channels(encoder))
        return FrozenBackbone(*lazily, encoder.features)
    return TunedBackbone(
        _loaded(encoder, cache) if pretrained else untrained(encoder), encoder.features
    )


def untrained(encoder: ResolvedEncoder) -> Encoder:
    """Return the architecture, with random weights."""
    return Encoder(
        encoder.architecture,
        dict(encoder.arguments),
        encoder.image_size,
        encoder.mean,
        encoder.std,
        encoder.joins_patches,
        encoder.in_stripes,
    )


def _loaded(encoder: ResolvedEncoder, cache: Path | None) -> Encoder:
    with torch.device("cpu"):
        module = untrained(encoder)
    module.network.load_state_dict(load(store.read(encoder, cache)))
    return module


@lru_cache(maxsize=1)
def _linear_layers(encoder: ResolvedEncoder) -> LayerSizes:
    # Apart from the caller's randomness, which must not depend on whether this is cached.
    with seeded_initialisation(0, "encoder"):
        layers = untrained(encoder).named_modules()
    return {path: (e.in_features, e.out_features) for path, e in layers if isinstance(e, nn.Linear)}


@lru_cache(maxsize=1)
def _patch_channels(encoder: ResolvedEncoder) -> int:
    with seeded_initialisation(0, "encoder"), torch.device("cpu"), torch.no_grad():
        blank = torch.zeros(1, 3, encoder.image_size, encoder.image_size)
        return untrained(encoder).eval().patches(blank).shape[1]


@lru_cache(maxsize=1)
def _shared(encoder: ResolvedEncoder, cache: Path | None) -> Encoder:
    with seeded_initialisation(0, "encoder"):
        return _loaded(encoder, cache).requires_grad_(False).eval()
