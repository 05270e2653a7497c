"""FEMNIST as LEAF writes it (Caldas et al., 2018), and Digits-Five (Peng et al., 2019)."""

import io
import json
import string
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedwild.data.intensity import to_eight_bits
from fedwild.data.sources.conversion import Record
from fedwild.data.sources.presets.download import Download
from fedwild.errors import InputError

# Class names match whatever their case, so the case is spelt out.
_FEMNIST_CLASSES = (
    *string.digits,
    *(f"upper-{letter}" for letter in string.ascii_lowercase),
    *(f"lower-{letter}" for letter in string.ascii_lowercase),
)

Part = tuple[str, str, NDArray[Any], NDArray[Any]]
"""A domain, a split, images shaped (count, height, width[, channels]), and their labels."""


def femnist(download: Download) -> Iterator[Record]:
    """Read LEAF's train and test folders, or else its unsplit files. Each writer is a site."""
    files = [
        (f, split) for split in ("train", "test") for f in download.matching(f"{split}/*.json")
    ]
    for file, split in files or [(file, "") for file in download.require("all_data*.json")]:
        for writer, own in json.loads(download.read(file))["user_data"].items():
            images = to_eight_bits(np.reshape(own["x"], (-1, 28, 28)), (0, 1))
            for image, label in zip(images, own["y"], strict=True):
                yield Record(image, _FEMNIST_CLASSES[label], "femnist", split, site=writer)


def digits_five(download: Download) -> Iterator[Record]:
    """Read the folder of .mat files, in which each domain has its own conventions."""
    for domain, split, images, labels in _digit_parts(download):
        digits = labels.argmax(axis=1) if labels.shape[1] == 10 else labels.ravel()
        pixels = to_eight_bits(images, (0, 1)) if domain == "usps" else images.astype(np.uint8)
        for image, digit in zip(pixels, digits, strict=True):
            yield Record(image.squeeze(), str(int(digit) % 10), domain, split)  # SVHN's 0 is 10.


def _digit_parts(download: Download) -> Iterator[Part]:
    mnist, mnist_m, syn, usps = (
        _read_mat(download, name)
        for name in ("mnist_data", "mnistm_with_label", "syn_number", "usps_28x28")
    )
    for index, split in enumerate(("train", "test")):
        svhn = _read_mat(download, f"svhn_{split}_32x32")
        usps_images, usps_labels = usps["dataset"][index]
        yield "mnist", split, mnist[f"{split}_28"], mnist[f"label_{split}"]
        yield "mnist_m", split, mnist_m[split], mnist_m[f"label_{split}"]
        yield "svhn", split, np.moveaxis(svhn["X"], -1, 0), svhn["y"]
        yield "syn", split, syn[f"{split}_data"], syn[f"{split}_label"]
        yield "usps", split, np.moveaxis(usps_images, 1, -1), usps_labels


def _read_mat(download: Download, name: str) -> Any:
    from scipy.io.matlab import MatReadError, loadmat

    content = download.read(download.require(f"{name}.mat")[0])
    try:
        return loadmat(io.BytesIO(content))
    except (MatReadError, OSError, NotImplementedError) as error:
        raise InputError(f"Cannot read {name}.mat ({error}). Download it again.") from None
