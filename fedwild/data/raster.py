"""Ordinary image files, in any of Pillow's modes, as upright 8-bit RGB."""

import errno
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from fedwild.data import limits
from fedwild.data.files import Unreadable
from fedwild.data.formats import PILLOW_FORMATS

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


class Turn(NamedTuple):
    """What an EXIF orientation asks for: Pillow's one step, which is the other three in order."""

    step: Image.Transpose | None
    swap: bool
    mirror_x: bool
    mirror_y: bool

    def of(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return a turned view of an array that begins with height and width."""
        values = values.swapaxes(0, 1) if self.swap else values
        return values[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]


# ImageOps.exif_transpose also rewrites the metadata, and fails on some cameras' files in doing so.
TURNS = {
    1: Turn(None, False, False, False),
    2: Turn(Image.Transpose.FLIP_LEFT_RIGHT, False, True, False),
    3: Turn(Image.Transpose.ROTATE_180, False, True, True),
    4: Turn(Image.Transpose.FLIP_TOP_BOTTOM, False, False, True),
    5: Turn(Image.Transpose.TRANSPOSE, True, False, False),
    6: Turn(Image.Transpose.ROTATE_270, True, True, False),
    7: Turn(Image.Transpose.TRANSVERSE, True, True, True),
    8: Turn(Image.Transpose.ROTATE_90, True, False, True),
}
UPRIGHT = TURNS[1]
_FAILING_DISK = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT)
_DEEP_COLOUR = re.compile(r"RGB[AX]?;16[BLN]")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def read_raster(file: BinaryIO, black_white: Range | None) -> tuple[Image.Image, bool]:
    """Return the first frame, and whether there are more."""
    with blaming_the_file("image"):
        image = open_raster(file)
    check_pixel_count(*image.size)
    with blaming_the_file(image.format or "image"):
        rgb = _to_rgb(image, file, black_white)
        turn = upright_turn(image)
        # A phone's MPO file is one photo with previews, and a PSD file's frames are layers.
        several = image.format not in ("MPO", "PSD") and getattr(image, "is_animated", False)
        return rgb if turn is None else rgb.transpose(turn), several


def check_pixel_count(width: int, height: int) -> None:
    """Refuse an image by its header, before any memory is spent on it."""
    if width * height > limits.MAX_PIXELS:
        raise Unreadable(f"{width} x {height} pixels, above the limit of {limits.MAX_PIXELS:,}")


@contextmanager
def blaming_the_file(kind: str) -> Iterator[None]:
    """Turn the many errors that decoders raise on damaged input into Unreadable."""
    try:
        yield
    except (Unreadable, MemoryError):
        raise
    except UnidentifiedImageError:
        raise Unreadable("not an image, or its header is damaged") from None
    except Image.DecompressionBombError:
        raise Unreadable(f"more pixels than the limit of {limits.MAX_PIXELS:,}") from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno in _FAILING_DISK:
            raise  # The file may be sound, so this must not be cached as its problem.
        reason = " ".join(str(error).split())
        cut_short = "truncated" in reason.lower()
        raise Unreadable(f"truncated {kind}" if cut_short else f"bad {kind}: {reason}") from None


def open_raster(file: BinaryIO) -> ImageFile.ImageFile:
    """Read the header of a file in one of the accepted formats."""
    Image.init()
    return Image.open(file, formats=[name for name in PILLOW_FORMATS if name in Image.OPEN])


def _to_rgb(image: ImageFile.ImageFile, file: BinaryIO, black_white: Range | None) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        grey = Image.fromarray(to_eight_bits(np.asarray(image), black_white))
        tags = getattr(image, "tag_v2", {})
        white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
        return (ImageOps.invert(grey) if white_is_zero else grey).convert("RGB")
    if image.tile and all(_DEEP_COLOUR.fullmatch(_raw_mode(tile.args)) for tile in image.tile):
        return _on_white(_deep_colour(image, file, black_white))
    return _on_white(image)


def _deep_colour(image: Image.Image, file: BinaryIO, black_white: Range | None) -> Image.Image:
    """Read 16-bit colour whole. Pillow keeps only the high bytes, so 12-bit data would be black."""
    high = np.array(image)
    again = open_raster(file)
    again.tile = [tile._replace(args=_with_other_byte(tile.args)) for tile in again.tile]
    values = high.astype(np.uint16) << 8 | np.asarray(again)
    high[..., :3] = to_eight_bits(values[..., :3], black_white)
    return Image.fromarray(high)


def _raw_mode(args: object) -> str:
    return str(args[0] if isinstance(args, tuple) and args else args)


def _with_other_byte(args: object) -> str | tuple[object, ...]:
    mode = _raw_mode(args)
    swapped = mode[:-1] + _OTHER_BYTE[mode[-1]]
    return (swapped, *args[1:]) if isinstance(args, tuple) else swapped


def _on_white(image: Image.Image) -> Image.Image:
    """Dropping alpha instead would turn black strokes on a clear background into a black square."""
    image.load()
    if not image.has_transparency_data:
        return image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def upright_turn(image: Image.Image) -> Image.Transpose | None:
    """Return Pillow's step that makes the image upright, if it needs one."""
    return turn_of(image).step


def turn_of(image: Image.Image) -> Turn:
    """Return what the EXIF orientation asks for."""
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), UPRIGHT)
    except (SyntaxError, ValueError, struct.error):
        return UPRIGHT  # Viewers too show a picture with broken metadata as it is stored.
