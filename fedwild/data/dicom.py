"""DICOM files as 8-bit RGB, the way a viewer shows them."""

from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data.files import Unreadable
from fedwild.data.raster import Range, blaming_the_file, check_pixel_count, to_eight_bits
from fedwild.errors import missing_extra

if TYPE_CHECKING:
    from pydicom import Dataset


def read_dicom(file: BinaryIO, black_white: Range | None) -> tuple[Image.Image, bool]:
    """Return the first frame, and whether there are more."""
    try:
        from pydicom import dcmread, pixels
    except ImportError:
        raise missing_extra("Reading DICOM", "dicom") from None
    with blaming_the_file("DICOM"):
        dataset = dcmread(file)
        if "Rows" not in dataset:
            raise Unreadable("DICOM without an image")
        check_pixel_count(dataset.Columns, dataset.Rows)
        values = pixels.pixel_array(dataset, index=0)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            colours = pixels.apply_color_lut(values, dataset)
            shown = to_eight_bits(colours, (0, 255 if colours.max() < 256 else 65535))
        elif values.ndim == 3:
            shown = values if values.dtype == np.uint8 else to_eight_bits(values, black_white)
        else:
            shown = _grey(pixels.apply_modality_lut(values, dataset), dataset, black_white)
        return Image.fromarray(shown).convert("RGB"), int(dataset.get("NumberOfFrames") or 1) > 1


def _grey(values: NDArray[Any], dataset: "Dataset", black_white: Range | None) -> NDArray[np.uint8]:
    from pydicom.pixels import apply_voi

    black_white = black_white or _window(dataset)
    if black_white is None and dataset.get("VOILUTSequence"):
        black_white = (0, 2 ** dataset.VOILUTSequence[0].LUTDescriptor[2] - 1)
        values = apply_voi(np.rint(values).astype(np.int64), dataset)
    if black_white is None and values.dtype == np.uint8:
        black_white = (0, 255)
    grey = to_eight_bits(values, black_white)
    return 255 - grey if dataset.PhotometricInterpretation == "MONOCHROME1" else grey


def _window(dataset: "Dataset") -> Range | None:
    """Return the ends of the file's first window (DICOM PS3.3, C.11.2.1.2)."""
    if dataset.get("WindowCenter") is None or not dataset.get("WindowWidth"):
        return None
    centre, width = (float(np.ravel(v)[0]) for v in (dataset.WindowCenter, dataset.WindowWidth))
    if dataset.get("VOILUTFunction", "LINEAR") == "LINEAR" and width > 1:
        centre, width = centre - 0.5, width - 1
    return centre - width / 2, centre + width / 2
