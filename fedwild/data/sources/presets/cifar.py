"""CIFAR-10 and -100 (Krizhevsky, 2009), and CIFAR-10-C (Hendrycks and Dietterich, 2019)."""

import io
import pickle
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from fedwild.data.sources.conversion import Record
from fedwild.data.sources.presets.download import Download

_CIFAR10_CLASSES = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)
_SEVERITIES = 5


def cifar10(download: Download) -> Iterator[Record]:
    """Read the 'python version'."""
    names = _unpickle(download.read(download.require("batches.meta")[0]))[b"label_names"]
    for split, pattern in (("train", "data_batch_?"), ("test", "test_batch")):
        for file in download.require(pattern):
            yield from _batch(download.read(file), b"labels", names, "cifar10", split)


def cifar100(download: Download) -> Iterator[Record]:
    """Read the 'python version', with its 100 fine labels."""
    names = _unpickle(download.read(download.require("meta")[0]))[b"fine_label_names"]
    for split in ("train", "test"):
        content = download.read(download.require(split)[0])
        yield from _batch(content, b"fine_labels", names, "cifar100", split)


def cifar10c(download: Download) -> Iterator[Record]:
    """Read each corruption as a domain. The corrupted copies of one photo form a group."""
    labels = np.load(io.BytesIO(download.read(download.require("labels.npy")[0])))
    photos = len(labels) // _SEVERITIES
    for file in download.matching("*.npy"):
        if (corruption := PurePosixPath(file).stem) != "labels":
            images = np.load(io.BytesIO(download.read(file)))
            for index, (image, label) in enumerate(zip(images, labels, strict=True)):
                yield Record(image, _CIFAR10_CLASSES[label], corruption, group=str(index % photos))


def _batch(
    content: bytes, label_key: bytes, names: list[bytes], domain: str, split: str
) -> Iterator[Record]:
    batch = _unpickle(content)
    images = np.frombuffer(batch[b"data"].state[-1], np.uint8).reshape(-1, 3, 32, 32)
    for image, label in zip(images, batch[label_key], strict=True):
        yield Record(image.transpose(1, 2, 0), names[label].decode(), domain, split)


class _Inert:
    """Stands in for NumPy's array and dtype, and only keeps what the pickle gives it."""

    def __init__(self, *arguments: object) -> None:
        self.state: object = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class _PlainDataUnpickler(pickle.Unpickler):
    """Builds dicts, lists, numbers and bytes. It imports and calls nothing that a file names."""

    def find_class(self, module: str, name: str) -> type:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Inert
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def _unpickle(content: bytes) -> Any:
    return _PlainDataUnpickler(io.BytesIO(content), encoding="bytes").load()
