"""Ordinary image files, which Pillow decodes, and what all decoders share.

Images are turned upright by their EXIF orientation, and transparency is laid over white. Grey,
palette, CMYK and Lab images become RGB, without their colour profiles. Of a picture with several
frames, only the first is read, with a warning.
"""

import errno
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from fedwild.data import limits
from fedwild.data.files import Unreadable
from fedwild.data.formats import PILLOW_FORMATS, is_heif
from fedwild.data.intensity import STRIP_VALUES, Measurements
from fedwild.data.options import InputSpec
from fedwild.errors import InputError, missing_extra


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

Remark = Literal["own_range", "slice_of_volume", "band_left_out"]
REMARKS: dict[Remark, str] = {
    "own_range": "with no units, each scaled by its own range; data.intensity_range sets one scale",
    "slice_of_volume": "of DICOM volumes, each slice read as an image by itself; "
    "task=classification3d reads the folder of a series as one volume",
    "band_left_out": "with a fourth band that is left out; data.bands=[1,2,3,4] adds it",
}
"""What users should know of how some of their images were read."""


class Picture(NamedTuple):
    """A file's first frame, upright and at its own size."""

    content: Image.Image | Measurements
    """An 8-bit photo stays in Pillow's grey or RGB, which is several times faster."""
    several_frames: bool = False
    turn: Turn = UPRIGHT
    """What made it upright."""
    remarks: tuple[Remark, ...] = ()
    patient: bytes = b""
    study: bytes = b""


def read_raster(file: BinaryIO, spec: InputSpec) -> Picture:
    """Return the first frame."""
    with blaming_the_file("image"):
        image = open_raster(file)
    check_pixel_count(*image.size)
    with blaming_the_file(image.format or "image"):
        # A phone's MPO file is one photo with previews, and a PSD file's frames are layers.
        several = image.format not in ("MPO", "PSD") and getattr(image, "is_animated", False)
        if image.format == "PNG" and image.mode in ("RGB", "RGBA") and ";16" in str(image.tile):
            return _deep_colour(image, file, spec)
        turn = turn_of(image)
        image.load()
        left = turn_of(image)  # Pillow turns a TIFF file itself as it loads, and drops the tag.
        if image.mode.startswith(("I", "F")):
            return Picture(Measurements(left.of(_values_of(image))), several, turn)
        has_own_bands = spec.bands and image.mode in ("LA", "RGBA")
        photo = image if has_own_bands else _on_white(image)
        if spec.bands or spec.dtype != "uint8":
            return Picture(
                Measurements(left.of(_values_of(photo)), is_rendered=True), several, turn
            )
        return Picture(photo if left.step is None else photo.transpose(left.step), several, turn)


def strips_of(image: Image.Image) -> Iterator[Image.Image]:
    """Yield an image a few rows at a time. Pillow needs twice its size to hand it over whole."""
    step = max(1, STRIP_VALUES // image.width)
    for top in range(0, image.height, step):
        box = (0, top, image.width, min(top + step, image.height))
        yield image if step >= image.height else image.crop(box)


def _values_of(image: Image.Image) -> NDArray[Any]:
    corner, top = np.atleast_3d(np.asarray(image.crop((0, 0, 1, 1)))), 0
    values = np.empty((image.height, image.width, corner.shape[2]), corner.dtype)
    for strip in strips_of(image):
        values[top : (top := top + strip.height)] = np.atleast_3d(np.asarray(strip))
    return values


def _deep_colour(image: Image.Image, file: BinaryIO, spec: InputSpec) -> Picture:
    """Pillow keeps only the high bytes of 16-bit colour, so 12-bit data would be black."""
    from imagecodecs import png_decode

    file.seek(0)
    content = file.read()
    # PNG's own `getexif` decodes the image, in case that the metadata comes last.
    turn = turn_of(image) if b"eXIf" in content else UPRIGHT
    values = turn.of(png_decode(content))
    if spec.bands or values.shape[2] == 3:
        return Picture(Measurements(values), turn=turn)
    return Picture(Measurements(values[..., :-1], opacity=values[..., -1:]), turn=turn)


def check_pixel_count(width: int, height: int) -> None:
    """Refuse an image by its header, before any memory is spent on it."""
    if width * height > limits.MAX_PIXELS:
        raise Unreadable(f"{width} x {height} pixels, above the limit of {limits.MAX_PIXELS:,}")
    if not 0 < min(width, height) <= max(width, height) <= limits.MAX_SIDE:
        raise Unreadable(f"{width} x {height} pixels; a side must have 1 to {limits.MAX_SIDE:,}")


@contextmanager
def blaming_the_file(kind: str) -> Iterator[None]:
    """Turn the many errors that decoders raise on damaged input into Unreadable."""
    try:
        yield
    except (Unreadable, MemoryError, InputError):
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
    if is_heif(file):
        try:
            from pillow_heif import register_heif_opener
        except ImportError:
            raise Unreadable(str(missing_extra("Reading HEIC", "heic"))) from None
        register_heif_opener()
    return Image.open(file, formats=[name for name in PILLOW_FORMATS if name in Image.OPEN])


def _on_white(image: Image.Image) -> Image.Image:
    """Dropping alpha instead would turn black strokes on a clear background into a black square."""
    if not image.has_transparency_data:
        return image if image.mode in ("L", "RGB") else image.convert("RGB")
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def turn_of(image: Image.Image) -> Turn:
    """Return what the EXIF orientation asks for."""
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1), UPRIGHT)
    except (SyntaxError, ValueError, struct.error):
        return UPRIGHT  # Viewers too show a picture with broken metadata as it is stored.
