"""Runs a site's frozen encoder over its images, on all the cores that the site may use."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwild.config.sections import ResolvedEncoder
from fedwild.encoders import store
from fedwild.encoders.features import CHUNK, FeatureCache
from fedwild.errors import Refusal
from fedwild.model_spec import ModelSpec
from fedwild.training.task import to_images
from models.encoders import FrozenBackbone

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 8, 64
"""On a CPU, fewer images spend the time on reading weights, and more outgrow its cache."""
MOST_THREADS = CHUNK // CPU_BATCH_SIZE


def feature_cache(
    encoder: ResolvedEncoder,
    model_spec: ModelSpec,
    cache: Path,
    device: torch.device,
    threads: int = 1,
) -> FeatureCache:
    """Return the site's cache of the encoder's features. On a CPU, each thread takes a batch."""
    size, threads = (CPU_BATCH_SIZE, threads) if device.type == "cpu" else (GPU_BATCH_SIZE, 1)

    def encode(pixels: NDArray[np.uint8]) -> Tensor:
        if not store.holds(encoder, cache):
            raise Refusal("It has not been sent the run's encoder yet.")
        backbone = cast(FrozenBackbone, model_spec.backbone())
        backbone.loaded_encoder(device)  # Here, or each thread would load it.

        def features(start: int) -> Tensor:
            # Every batch is full, so that an image's rounding does not depend on its company.
            batch = pixels.take(range(start, start + size), axis=0, mode="clip")
            return backbone.features(to_images(batch, device))

        with ThreadPoolExecutor(
            min(threads, MOST_THREADS), "", torch.set_num_threads, (torch.get_num_threads(),)
        ) as pool:
            return torch.cat([*pool.map(features, range(0, len(pixels), size))])[: len(pixels)]

    settings = f"{encoder.digest} {encoder.image_size} {encoder.mean} {encoder.std} in batches"
    settings += " with patches" * encoder.joins_patches + " in stripes" * encoder.in_stripes
    folder = cache / "features" / store.digest_of(settings.encode())[:16]
    return FeatureCache(folder, encode, encoder.features)
