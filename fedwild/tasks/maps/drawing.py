"""Targets with a value at each pixel: masks, depth, normals and the like."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data.classes import is_background
from fedwild.tasks.palette import Colour, class_colour, ramp

_OPACITY = 140
_NEAR_TO_FAR = ((255, 244, 170), (250, 150, 50), (190, 50, 100), (80, 30, 130), (20, 20, 70))


def mask_colour(index: int, name: str) -> Colour | None:
    """Return a class's colour in a mask, or None if it is the background."""
    return None if is_background(name) else class_colour(index)


def draw_mask(canvas: Image.Image, mask: NDArray[Any], classes: Sequence[str]) -> None:
    """Tint the canvas. Background and unlabelled pixels stay clear."""
    colours = [mask_colour(index, name) for index, name in enumerate(classes)]
    tints = [(*colour, _OPACITY) if colour else (0, 0, 0, 0) for colour in colours]
    table = np.array([*tints, (0, 0, 0, 0)], np.uint8)  # NO_CLASS indexes the last entry.
    layer = Image.fromarray(table[mask]).resize(canvas.size, Image.Resampling.NEAREST)
    canvas.paste(layer, mask=layer)


def draw_map(name: str, values: NDArray[Any]) -> Image.Image:
    """Return a map, shaped (height, width, channels), as RGB. Unknown pixels are black.

    Depth runs from light, for the map's nearest points, to dark. Normals show x, y and the
    direction to the camera as red, green and blue.
    """
    values = np.atleast_3d(values).astype(np.float32)
    known = np.isfinite(values).all(axis=2)
    values = np.where(known[..., None], values, 0)
    if name == "depth":
        near, far = np.percentile(values[known], (1, 99)) if known.any() else (0, 1)
        pixels = ramp((values[..., 0] - near) / (far - near or 1), _NEAR_TO_FAR)
    else:
        shares = (values * (1, 1, -1) + 1) / 2 if name == "normals" else values
        if shares.shape[2] == 2:
            shares = np.dstack([shares, shares.mean(axis=2)])
        pixels = np.rint(shares.clip(0, 1) * np.full(3, 255)).astype(np.uint8)
    pixels[~known] = 0
    return Image.fromarray(pixels)
