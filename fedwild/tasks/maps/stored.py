"""A map's values as its file stores them, and a mask's as codes."""

import io
import math
import warnings
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data import limits
from fedwild.data.files import Files, Unreadable
from fedwild.data.formats import is_tiff, suffix_of
from fedwild.data.intensity import Measurements
from fedwild.data.options import InputSpec
from fedwild.data.raster import (
    UPRIGHT,
    Turn,
    blaming_the_file,
    check_pixel_count,
    open_raster,
    turn_of,
)
from fedwild.data.tiff import read_tiff

_ASPECT_TOLERANCE = 0.02

Codes = NDArray[np.int32]

WHITE = 255
COLOUR = 1 << 24
"""Added to a colour's 24 bits. A grey colour is coded as its level."""
_DEEP_WHITE = 65535
_JPEG_NOISE = 16


class Stored(NamedTuple):
    """Values shaped (height, width, channels), upright if the file gives its own orientation."""

    values: NDArray[Any]
    palette: NDArray[np.uint8] | None = None
    """The colours that the values index."""
    lossy: bool = False
    turn: Turn = UPRIGHT
    """What was done to make it upright."""

    def shown(self) -> NDArray[Any]:
        """Return the values with any palette applied."""
        return self.values if self.palette is None else self.palette[self.values[..., 0]]


def read_stored(files: Files, path: str) -> Stored:
    """Read an image file or a NumPy array without scaling it, or raise Unreadable."""
    with files.open(path, limits.MAX_IMAGE_BYTES) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The decoders' remarks on metadata name no file.
        return _read_array(file.read()) if suffix_of(path) == "npy" else _read_picture(file)


def aligned(stored: Stored, size: tuple[int, int], turn: Turn) -> tuple[Stored, list[str]]:
    """Return the target as it lies on the upright image of this size, and the faults in that."""
    faults = []
    if turn != UPRIGHT and stored.turn == UPRIGHT:
        if _fits(values := turn.of(stored.values), size):
            stored = stored._replace(values=values, turn=turn)
            faults.append("turned with its image's EXIF orientation")
        else:
            faults.append("upright already, so not turned with its image")
    height, width = stored.values.shape[:2]
    sizes = f"{width} x {height} pixels for an image of {size[0]} x {size[1]}"
    if not _fits(stored.values, size):
        raise Unreadable(f"{sizes}, which is another shape; save both at one size")
    return stored, faults + ([f"{sizes}, scaled to fit"] if (width, height) != size else [])


def _fits(values: NDArray[Any], size: tuple[int, int]) -> bool:
    height, width = values.shape[:2]
    rounding = 1 / min(width, height, *size)
    return abs(math.log(width * size[1] / (height * size[0]))) <= max(_ASPECT_TOLERANCE, rounding)


def _read_picture(file: BinaryIO) -> Stored:
    deep = read_tiff(file, InputSpec((), intensity="per_file")) if is_tiff(file) else None
    if deep and isinstance(band := deep.content, Measurements) and band.values.shape[2] == 1:
        return Stored(band.values, turn=deep.turn)
    with blaming_the_file("image"):
        image = open_raster(file)
    check_pixel_count(*image.size)
    with blaming_the_file(image.format or "image"):
        turn = turn_of(image)
        image.load()
        # Pillow turns a TIFF file itself as it loads, and drops the tag.
        values = turn_of(image).of(_channels(image))
        return Stored(values, _palette(image), image.format in ("JPEG", "MPO"), turn)


def _channels(image: Image.Image) -> NDArray[Any]:
    if image.mode in ("RGBA", "LA"):
        values = np.asarray(image.convert("RGBA"))
        colours, alpha = values[..., :3], values[..., 3:]
        if not colours.any() and alpha.min() < 255:
            return alpha  # Black paint on a clear layer.
        return np.where(alpha < 128, np.uint8(0), colours)
    if not image.mode.startswith(("I", "F")) and image.mode not in ("L", "P"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return np.atleast_3d(np.asarray(image))


def _palette(image: Image.Image) -> NDArray[np.uint8] | None:
    if image.mode != "P":
        return None
    given = np.array(image.getpalette() or [], np.uint8).reshape(-1, 3)
    return np.pad(given, ((0, 256 - len(given)), (0, 0)))


def _read_array(content: bytes) -> Stored:
    file = io.BytesIO(content)
    with blaming_the_file("NumPy file"):
        old = np.lib.format.read_magic(file) == (1, 0)
        read = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = read(file)
        if dtype.kind not in "biuf" or len(shape) not in (2, 3) or min(shape) < 1:
            raise Unreadable("not a map of numbers; save one array of height x width [x channels]")
        flat = np.frombuffer(content, dtype, math.prod(shape), file.tell())
    values = np.atleast_3d(flat.reshape(shape, order="F" if by_column else "C"))
    if values.shape[2] > 4 >= values.shape[0]:
        values = np.moveaxis(values, 0, 2)
    check_pixel_count(values.shape[1], values.shape[0])
    return Stored(values.astype(np.uint8) * np.uint8(255) if dtype.kind == "b" else values)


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
    return np.abs(_colour_channels(codes) - _colour_channels(np.array(code))).max(axis=-1)


def spelt(code: int) -> str:
    """Return a code as a user would write it."""
    return f"#{code - COLOUR:06x}" if code >= COLOUR else str(code)


def _colour_channels(codes: NDArray[Any]) -> NDArray[np.int64]:
    column = codes.astype(np.int64)[..., None]
    return np.where(column >= COLOUR, column >> np.array([16, 8, 0]) & 255, column)


def _whole_numbers(values: NDArray[Any]) -> Codes:
    if values.dtype == np.uint8:
        return values.astype(np.int32)
    values = np.nan_to_num(values.astype(np.float64), nan=-1)
    if (values != np.round(values)).any() or values.max() > _DEEP_WHITE:
        raise Unreadable("values that are not whole numbers up to 65535; save class indices")
    return np.where(values == _DEEP_WHITE, WHITE, np.maximum(values, -1)).astype(np.int32)
