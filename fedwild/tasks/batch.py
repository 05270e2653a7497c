"""Some examples, as tensors."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Batch(NamedTuple):
    """RGB images in [0, 1], shaped (count, 3, size, size), with what is known of each.

    Under a frozen encoder, `images` holds each image's features instead.
    """

    images: Tensor
    labels: Tensor
    """Each image's class. A task that gives images none has them all in class 0."""
    annotations: dict[str, Tensor] = {}
    """As in `fedwild.data.annotations`, with a row for each image."""

    def rows(self, which: slice | Tensor) -> "Batch":
        """Return some of the examples."""
        annotations = {name: each[which] for name, each in self.annotations.items()}
        return Batch(self.images[which], self.labels[which], annotations)


def to_images(pixels: NDArray[np.uint8], device: torch.device) -> Tensor:
    """Turn decoded pixels into a model's input. It stays channels-last, which is faster."""
    return torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).float() / 255
