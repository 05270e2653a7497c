"""The one rule that brings images deeper than 8 bits to 8."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Range = tuple[float, float]


def to_eight_bits(values: NDArray[Any], black_white: Range | None) -> NDArray[np.uint8]:
    """Map the range linearly to 0-255. Without one, use the image's own extremes."""
    levels = values.astype(np.float64)
    black, white = black_white or _extremes(levels)
    levels -= black
    levels *= 255 / (white - black) if white > black else 0
    return np.rint(np.nan_to_num(levels.clip(0, 255), nan=0)).astype(np.uint8)


def _extremes(levels: NDArray[np.float64]) -> Range:
    finite = levels[np.isfinite(levels)]
    return (finite.min(), finite.max()) if finite.size else (0, 0)
