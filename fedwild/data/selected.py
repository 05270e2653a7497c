"""Some of a site's examples, perhaps under other labels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotations import Annotations
from fedwild.data.contract import Examples


@dataclass(frozen=True)
class Selected:
    """They are `Examples`."""

    source: Examples
    rows: NDArray[np.int64]
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.rows)

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Return a new array of RGB images, shaped (count, size, size, 3)."""
        return self.source.pixels(self.rows[indices])

    def annotations(self, indices: NDArray[np.int64]) -> Annotations:
        """Return new arrays of these images' annotations."""
        return self.source.annotations(self.rows[indices])


def first(examples: Examples, count: int) -> Selected:
    """Return at most so many of the examples, under their own labels."""
    return Selected(examples, np.arange(len(examples))[:count], examples.labels[:count])
