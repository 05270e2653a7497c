"""A site's side of a frozen encoder: receiving its weights, and encoding images with it."""

from pathlib import Path

import numpy as np
import torch
from fedwild.model_spec import ModelSpec
from numpy.typing import NDArray
from torch import Tensor

from fedwild.config.sections import ResolvedEncoder
from fedwild.encoders import store
from fedwild.encoders.features import FeatureCache
from fedwild.errors import Refusal
from fedwild.payload import Payload
from fedwild.tasks.batch import to_images

GPU_BATCH_SIZE = 64


def receive_encoder(encoder: ResolvedEncoder, inbox: Payload, cache: Path) -> Payload:
    """Keep the encoder that the server sent. The reply is empty."""
    content = inbox["encoder"]["file"].numpy().tobytes()
    if store.digest_of(content) != encoder.digest:
        raise Refusal("The encoder that it was sent is not the run's.")
    store.put(content, cache)
    return {}


def feature_cache(
    encoder: ResolvedEncoder, model_spec: ModelSpec, cache: Path, device: torch.device
) -> FeatureCache:
    """Return the site's cache of the encoder's features."""

    def encode(pixels: NDArray[np.uint8]) -> Tensor:
        if not store.holds(encoder, cache):
            raise Refusal("It has not been sent the run's encoder yet.")
        backbone = model_spec.backbone()
        # Singly on a CPU, which is no slower, so that no image's rounding depends on its batch.
        size = 1 if device.type == "cpu" else GPU_BATCH_SIZE
        batches = (pixels[start : start + size] for start in range(0, len(pixels), size))
        return torch.cat([backbone.features(to_images(each, device)) for each in batches])

    settings = f"{encoder.digest} {encoder.image_size} {encoder.mean} {encoder.std}"
    folder = cache / "features" / store.digest_of(settings.encode())[:16]
    return FeatureCache(folder, encode, encoder.features)
