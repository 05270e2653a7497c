"""What the rest of FedWild needs from a data source."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotations import Annotations

Split = Literal["train", "val", "calibration", "test", "unlabelled"]


class Examples(Protocol):
    """Decoded images with their labels, in a fixed order."""

    @property
    def labels(self) -> NDArray[np.int64]:
        """Each image's index in the class list that was asked for; 0 if the task gives it none."""

    def __len__(self) -> int: ...

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Return a new array of these examples, as the run's `InputSpec` says."""

    def annotations(self, indices: NDArray[np.int64]) -> Annotations:
        """Return new arrays of these images' boxes, masks and the like, a row for each image."""


class SiteData(Protocol):
    """The data that one site holds. A held-out site has a test split only."""

    @property
    def name(self) -> str: ...

    @property
    def domain(self) -> str: ...

    @property
    def held_out(self) -> bool: ...

    @property
    def classes(self) -> Sequence[str]:
        """The class names that this site's data declares, empty classes included."""

    @property
    def fingerprint(self) -> str:
        """A digest that changes when the images, their labels or their splits change."""

    def count(self, split: Split) -> int:
        """Return how many readable images the split holds, whatever their class."""

    def median_side(self) -> int:
        """Return the longer side of the median image, as its file has it, to half an octave."""

    def per_class(self) -> Counter[str]:
        """Return how many of the site's images show each class, by its `class_key`."""

    def examples(self, split: Split, classes: Sequence[str]) -> Examples:
        """Return the split's images of these classes, matched by name."""

    def without_labels(self) -> Examples:
        """Return the training images and the unlabelled ones, all as if of class 0."""
