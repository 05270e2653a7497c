"""The one way from an image file to the pixels that a model sees."""

import hashlib
import warnings
from importlib.util import find_spec
from typing import BinaryIO, NamedTuple

import numpy as np
import PIL
from numpy.typing import NDArray
from PIL import Image

from fedwild.data import limits
from fedwild.data.annotations import Annotations
from fedwild.data.dicom import read_dicom
from fedwild.data.files import Files, Unreadable
from fedwild.data.formats import UNSUPPORTED_SUFFIXES, is_dicom, suffix_of
from fedwild.data.options import DataOptions
from fedwild.data.raster import read_raster


class Decoded(NamedTuple):
    """An image at the model's size, and facts about it. Exact copies have the same digest."""

    pixels: NDArray[np.uint8]
    digest: int
    width: int
    """Of the upright file, like `height`."""
    height: int
    constant: bool
    several_frames: bool
    annotations: Annotations = {}
    faults: tuple[str, ...] = ()
    """What was wrong with its annotations, and what was done about it."""


def decoding_settings(options: DataOptions) -> tuple[object, ...]:
    """Return all that decides a file's pixels or problem, apart from the file."""
    dicom_codecs = [name for name in ("gdcm", "libjpeg", "jpeg_ls", "openjpeg") if find_spec(name)]
    return options.image_size, options.intensity_range, PIL.__version__, dicom_codecs


def decode_file(files: Files, path: str, options: DataOptions) -> Decoded | str:
    """Return the decoded image, or its problem in words."""
    try:
        return to_model_size(*read_upright(files, path, options), options.image_size)
    except Unreadable as error:
        return str(error)


def decode(file: BinaryIO, options: DataOptions) -> Decoded:
    """Turn upright, convert to 8-bit RGB and resize to a square, or raise Unreadable."""
    return to_model_size(*_upright(file, options), options.image_size)


def read_upright(files: Files, path: str, options: DataOptions) -> tuple[Image.Image, bool]:
    """Return the first frame as 8-bit RGB, and whether there are more; or raise Unreadable."""
    try:
        with files.open(path, limits.MAX_IMAGE_BYTES) as file:
            return _upright(file, options)
    except Unreadable:
        if (suffix := suffix_of(path)) in UNSUPPORTED_SUFFIXES:
            advice = f"{suffix.upper()} is not supported; export it as JPEG or PNG"
            raise Unreadable(advice) from None
        raise


def to_model_size(image: Image.Image, several_frames: bool, size: int) -> Decoded:
    """Resize an upright RGB image to a square."""
    content = hashlib.sha256(repr(image.size).encode())
    content.update(image.tobytes())
    bilinear = Image.Resampling.BILINEAR
    # Width first. Pillow rounds between its two passes, and their order depends on its version.
    pixels = np.array(image.resize((size, image.height), bilinear).resize((size, size), bilinear))
    return Decoded(
        pixels=pixels,
        digest=int.from_bytes(content.digest()[:8]),
        width=image.width,
        height=image.height,
        constant=bool((pixels == pixels[0, 0]).all()),
        several_frames=several_frames,
    )


def _upright(file: BinaryIO, options: DataOptions) -> tuple[Image.Image, bool]:
    read = read_dicom if is_dicom(file) else read_raster
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The decoders' remarks on metadata name no file.
        return read(file, options.intensity_range)
