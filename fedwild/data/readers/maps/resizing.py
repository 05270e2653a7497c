"""Resizing that lines up with the bilinear image, and keeps unknown values apart."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Map = NDArray[np.floating[Any]]


def nearest(values: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """Return the value under each new pixel's centre."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(values.shape, (height, width), strict=False)
    )
    return values[np.ix_(rows, columns)]


def bilinear(values: Map, height: int, width: int) -> Map:
    """Resize (height, width, channels) over the known values. Under a NaN centre is NaN."""
    known = np.asarray(np.isfinite(values).all(axis=2))
    weights = _resized(known, height, width)
    sums = [_resized(np.where(known, each, 0), height, width) for each in np.moveaxis(values, 2, 0)]
    weights = np.where(nearest(known, height, width), weights, np.float32("nan"))
    return np.stack(sums, axis=2) / weights[..., None]


def _resized(plane: NDArray[Any], height: int, width: int) -> Map:
    image = Image.fromarray(np.ascontiguousarray(plane, np.float32))
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
