"""Randomness that depends on the run's seed and a purpose, never on the order of events."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive_seed(seed: int, *labels: str | int) -> int:
    """Return an independent 63-bit seed for these labels, such as a site and a round."""
    digest = hashlib.sha256(json.dumps([seed, *labels]).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1


def generator_for(seed: int, *labels: str | int) -> torch.Generator:
    """Return a CPU generator for these labels, so that draws match across devices."""
    return torch.Generator().manual_seed(derive_seed(seed, *labels))


@contextmanager
def seeded_initialisation(seed: int, *labels: str | int) -> Iterator[None]:
    """Seed the global generator, which layers draw their first weights from, then restore it."""
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(derive_seed(seed, *labels))
        if gpus:  # Dropout there draws from the GPU's own.
            torch.cuda.manual_seed(derive_seed(seed, *labels))
        yield
