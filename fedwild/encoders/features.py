"""A frozen encoder's features, computed once for each image and kept on disk."""

import hashlib
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from torch import Tensor

from fedwild import cache_folder
from fedwild.data.annotations import Annotations
from fedwild.data.contract import Examples
from fedwild.storage import private_folder, write_atomically

CHUNK = 128
"""Features are written this many at a time, so that an interrupted site loses little."""

Vectors = NDArray[np.float32]
Progress = Callable[[int, int, float], None]
"""Is told how many images are done, of how many, and in how many seconds."""


class FeatureCache:
    """The features of one encoder, by the digest of an image's pixels."""

    def __init__(
        self, folder: Path, encode: Callable[[NDArray[np.uint8]], Tensor], size: int
    ) -> None:
        """The folder is CACHE/features/NAME."""
        self._folder, self._encode, self._size = folder, encode, size
        self._root = folder.parent.parent

    def features_of(self, examples: Examples, progress: Progress | None = None) -> Tensor:
        """Return each example's features, computing only those that are not on disk."""
        keys = [_key(examples.pixels(np.array([row]))) for row in range(len(examples))]
        known: dict[int, Vectors] = {}
        cache_folder.use(self._root, self._folder)
        for path in sorted(self._folder.glob("*.safetensors")):
            known |= _chunk(path)
        missing = list({key: row for row, key in enumerate(keys) if key not in known}.items())
        began = time.monotonic()
        for start in range(0, len(missing), CHUNK):
            if progress:
                progress(start, len(missing), time.monotonic() - began)
            known |= self._compute(examples, dict(missing[start : start + CHUNK]))
        vectors = np.array([known[key] for key in keys], np.float32)
        return torch.from_numpy(vectors.reshape(len(keys), self._size))

    def _compute(self, examples: Examples, rows: dict[int, int]) -> dict[int, Vectors]:
        vectors = self._encode(examples.pixels(np.array(list(rows.values())))).cpu().numpy()
        content = save({"keys": np.array(list(rows), np.int64), "vectors": vectors})
        with private_folder(self._folder):
            write_atomically(self._folder / f"{uuid.uuid4().hex}.safetensors", content)
        cache_folder.note_growth(self._root, len(content))
        return dict(zip(rows, vectors, strict=True))


class EncodedExamples:
    """Examples that give a model their features, in place of their pixels."""

    def __init__(
        self, images: Examples, cache: FeatureCache, progress: Progress | None = None
    ) -> None:
        self._images, self._cache, self._progress = images, cache, progress
        self.labels = images.labels

    def __len__(self) -> int:
        return len(self._images)

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Return a new array of RGB images, shaped (count, size, size, 3)."""
        return self._images.pixels(indices)

    def annotations(self, indices: NDArray[np.int64]) -> Annotations:
        """Return new arrays of these images' annotations."""
        return self._images.annotations(indices)

    @cached_property
    def features(self) -> Tensor:
        """A vector for each example."""
        return self._cache.features_of(self._images, self._progress)


def _key(pixels: NDArray[np.uint8]) -> int:
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8], signed=True)


@lru_cache(maxsize=512)
def _chunk(path: Path) -> dict[int, Vectors]:
    """A chunk never changes. A damaged one is as good as none."""
    with suppress(OSError, SafetensorError, KeyError):
        content = load_file(path)
        return dict(zip(content["keys"].tolist(), content["vectors"], strict=True))
    return {}
