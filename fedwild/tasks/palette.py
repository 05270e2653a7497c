"""The colours and the lettering of every drawing."""

import colorsys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor, ImageFont

Colour = tuple[int, int, int]

_FIRST = [
    "#2f7bff",
    "#19c95a",
    "#ff8a00",
    "#f5223c",
    "#b44bff",
    "#ffe600",
    "#00dbe8",
    "#ff6fc8",
    "#8a5222",
    "#b6f23c",
    "#0b7d73",
    "#27249c",
    "#c9c9c9",
    "#8c0f3f",
    "#ffd2a8",
    "#7d8200",
]
_GOLDEN_TURN = 0.381966
_SHADES = ((0.9, 0.95), (0.45, 1.0), (0.85, 0.6))


def class_colour(index: int) -> Colour:
    """Return the colour of the class at this place in a class list."""
    if 0 <= index < len(_FIRST):
        red, green, blue = ImageColor.getrgb(_FIRST[index])[:3]
    else:
        shares = colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, *_SHADES[index % len(_SHADES)])
        red, green, blue = (round(255 * share) for share in shares)
    return red, green, blue


def ink_on(colour: Colour) -> str:
    """Return the colour of text that can be read on this one."""
    return "black" if np.dot(colour, (0.3, 0.59, 0.11)) > 135 else "white"


def ramp(shares: NDArray[np.floating], stops: Sequence[Colour]) -> NDArray[np.uint8]:
    """Return a colour for each value in [0, 1], between evenly spaced stops."""
    places = np.linspace(0, 1, len(stops))
    channels = [np.interp(shares, places, channel) for channel in zip(*stops, strict=True)]
    return np.stack(channels, axis=-1).round().astype(np.uint8)


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Prefer Matplotlib's font, which has accents, Greek and Cyrillic. An edge install lacks it."""
    spec = find_spec("matplotlib")
    if spec is None or spec.origin is None:
        return ImageFont.load_default(size)
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def one_line(name: str, most: int) -> str:
    """Return a name without control characters, cut to `most` characters."""
    text = "".join(char if char.isprintable() else "?" for char in name[: most + 1])
    return text if len(text) <= most else f"{text[: most - 1]}…"
