"""One integer for each pixel of a mask: its index or grey level, or else its colour."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedwild.data.files import Unreadable
from fedwild.data.readers.maps.stored import Stored

Codes = NDArray[np.int32]

WHITE = 255
COLOUR = 1 << 24
"""Added to a colour's 24 bits. A grey colour is coded as its level."""
_DEEP_WHITE = 65535
_JPEG_NOISE = 16


def codes_of(mask: Stored, by_colour: bool = False) -> Codes:
    """Return a mask's codes. A palette gives indices, unless it is all grey or `by_colour`."""
    if mask.palette is not None:
        colours = colour_codes(mask.palette)
        indices = mask.values[..., 0].astype(np.int32)
        return colours[indices] if by_colour or colours.max() < COLOUR else indices
    if mask.lossy and 0 < mask.values.max() < _JPEG_NOISE:
        raise Unreadable("JPEG blurs class indices into each other; export the mask again as PNG")
    if mask.values.shape[2] == 3 and mask.values.dtype == np.uint8:
        return colour_codes(mask.values)
    if (mask.values != mask.values[..., :1]).any(where=np.isfinite(mask.values)):
        raise Unreadable("several channels that are not 8-bit RGB; save one of class indices")
    return _whole_numbers(mask.values[..., 0])


def colour_codes(colours: NDArray[Any]) -> Codes:
    """Return the codes of colours that are given along the last axis."""
    red, green, blue = np.moveaxis(colours.astype(np.int32), -1, 0)
    return np.where((red == green) & (red == blue), red, COLOUR | red << 16 | green << 8 | blue)


def distances(codes: NDArray[Any], code: int) -> NDArray[np.int64]:
    """Return how far each code lies from one, in the channel that differs most."""
    return np.abs(_channels(codes) - _channels(np.array(code))).max(axis=-1)


def spelt(code: int) -> str:
    """Return a code as a user would write it."""
    return f"#{code - COLOUR:06x}" if code >= COLOUR else str(code)


def _channels(codes: NDArray[Any]) -> NDArray[np.int64]:
    column = codes.astype(np.int64)[..., None]
    return np.where(column >= COLOUR, column >> np.array([16, 8, 0]) & 255, column)


def _whole_numbers(values: NDArray[Any]) -> Codes:
    if values.dtype == np.uint8:
        return values.astype(np.int32)
    values = np.nan_to_num(values.astype(np.float64), nan=-1)
    if (values != np.round(values)).any() or values.max() > _DEEP_WHITE:
        raise Unreadable("values that are not whole numbers up to 65535; save class indices")
    return np.where(values == _DEEP_WHITE, WHITE, np.maximum(values, -1)).astype(np.int32)
