"""The one way from an image file to the pixels that a model sees."""

import hashlib
import warnings
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fedwild.data import limits
from fedwild.data.files import Files, Unreadable
from fedwild.data.options import DataOptions
from fedwild.errors import FedWildError

# Pillow's other formats are rare, or start an outside program (EPS) on the user's file.
_SUFFIXES_BY_FORMAT = {
    "JPEG": "jpg jpeg jpe jfif mpo",
    "PNG": "png apng",
    "BMP": "bmp dib",
    "GIF": "gif",
    "PPM": "ppm pgm pbm pnm pfm",
    "TIFF": "tif tiff",
    "WEBP": "webp",
    "JPEG2000": "jp2 j2k jpx",
    "AVIF": "avif",
    "PCX": "pcx",
    "QOI": "qoi",
    "SGI": "sgi",
    "TGA": "tga",
}
_SUFFIXES = frozenset(" ".join(_SUFFIXES_BY_FORMAT.values()).split())


class Decoded(NamedTuple):
    """An image at the model's size, and facts about it at its own size."""

    pixels: NDArray[np.uint8]
    digest: int
    short_side: int
    constant: bool


def is_image_name(name: str) -> bool:
    """Tell whether a file of this name is meant as an image."""
    stem, _, suffix = name.rpartition(".")
    return bool(stem) and suffix.strip().lower() in _SUFFIXES


def decode_file(files: Files, path: str, options: DataOptions) -> Decoded | str:
    """Return the decoded image, or its problem in words."""
    try:
        with files.open(path, limits.MAX_IMAGE_BYTES) as file:
            return decode(file, options)
    except Unreadable as error:
        return str(error)


def decode(file: BinaryIO, options: DataOptions) -> Decoded:
    """Turn upright, convert to 8-bit RGB and resize to a square, or raise Unreadable."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Pillow's remarks on metadata name no file.
        image = _read_rgb(file, options)
    content = hashlib.sha256(repr(image.size).encode())
    content.update(image.tobytes())
    resized = image.resize((options.image_size,) * 2, Image.Resampling.BILINEAR)
    pixels = np.array(resized)
    return Decoded(
        pixels=pixels,
        digest=int.from_bytes(content.digest()[:8]),
        short_side=min(image.size),
        constant=bool((pixels == pixels[0, 0]).all()),
    )


def _read_rgb(file: BinaryIO, options: DataOptions) -> Image.Image:
    kind = "image"
    try:
        Image.init()
        image = Image.open(file, formats=[f for f in _SUFFIXES_BY_FORMAT if f in Image.OPEN])
        kind = image.format or kind
        ImageOps.exif_transpose(image, in_place=True)
        return image.convert("RGB")
    except (Unreadable, FedWildError, MemoryError):
        raise
    except UnidentifiedImageError:
        raise Unreadable("not an image, or its header is damaged") from None
    except Exception as error:  # Decoders raise many types on damaged input.
        cut_short = "truncated" in str(error).lower()
        raise Unreadable(
            f"truncated {kind}" if cut_short else f"damaged {kind} ({error})"
        ) from None
