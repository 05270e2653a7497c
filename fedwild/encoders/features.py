"""A frozen encoder's features, computed once for each image and kept on disk."""

import hashlib
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save
from torch import Tensor

from fedwild import cache_folder
from fedwild.data.annotations import Annotations
from fedwild.data.contract import Examples
from fedwild.progress import tracked
from fedwild.storage import private_folder, write_atomically

CHUNK = 128
"""Features are written this many at a time, so that an interrupted site loses little."""

Vectors = NDArray[np.float32]


class FeatureCache:
    """The features of one encoder, by the digest of an image's pixels."""

    def __init__(
        self, folder: Path, encode: Callable[[NDArray[np.uint8]], Tensor], size: int
    ) -> None:
        """The folder is CACHE/features/NAME."""
        self._folder, self._encode, self._size = folder, encode, size
        self._root = folder.parent.parent

    def features_of(self, examples: Examples) -> Tensor:
        """Return each example's features, computing only those that are not on disk."""
        rows = np.arange(len(examples))
        keys = np.array([_key(each) for own in _chunks(rows) for each in examples.pixels(own)], int)
        keys, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        vectors, is_known = np.empty((len(keys), self._size), np.float32), np.zeros(len(keys), bool)
        cache_folder.use(self._root, self._folder)
        for path in sorted(self._folder.glob("*.safetensors")):
            # A damaged chunk is as good as none.
            with suppress(OSError, SafetensorError, KeyError):
                _, own, stored = np.intersect1d(keys, _keys_in(path), True, return_indices=True)
                if len(own):
                    vectors[own], is_known[own] = load_file(path)["vectors"][stored], True
        missing = np.flatnonzero(~is_known)
        for own in tracked(_chunks(missing), len(missing), "encoding", len):
            vectors[own] = self._compute(examples.pixels(firsts[own]), keys[own])
        return torch.from_numpy(vectors[places])

    def _compute(self, pixels: NDArray[np.uint8], keys: NDArray[np.int64]) -> Vectors:
        vectors = self._encode(pixels).cpu().numpy()
        content = save({"keys": keys, "vectors": vectors})
        with private_folder(self._folder):
            write_atomically(self._folder / f"{uuid.uuid4().hex}.safetensors", content)
        cache_folder.note_growth(self._root, len(content))
        return vectors


class EncodedExamples:
    """Examples that give a model their features, in place of their pixels."""

    def __init__(self, images: Examples, cache: FeatureCache) -> None:
        self._images, self._cache = images, cache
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
        return self._cache.features_of(self._images)


def _key(pixels: NDArray[np.uint8]) -> int:
    return int.from_bytes(hashlib.sha256(pixels.tobytes()).digest()[:8], signed=True)


def _chunks(rows: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    return [rows[start : start + CHUNK] for start in range(0, len(rows), CHUNK)]


@lru_cache(maxsize=2**14)
def _keys_in(path: Path) -> NDArray[np.int64]:
    """A chunk never changes."""
    with safe_open(path, "numpy") as chunk:
        return np.array(chunk.get_tensor("keys"), np.int64)
