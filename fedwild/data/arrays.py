"""Images that a program hands over as arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data.intensity import Measurements
from fedwild.data.options import InputSpec
from fedwild.errors import InputError


def holds_measurements(array: NDArray[Any], spec: InputSpec) -> bool:
    """Say whether the model's settings tell how to read the array, as they do for its files."""
    if not (array.size and array.ndim in (2, 3) and array.dtype.kind in "uif"):
        return False
    has_scale = spec.intensity == "calibrated" and spec.intensity_range and array.dtype != np.uint8
    return bool(spec.bands or has_scale)


def as_measurements(array: NDArray[Any]) -> Measurements:
    """Return an array of a file's own values, with the bands last."""
    return Measurements(np.atleast_3d(array), is_rendered=array.dtype == np.uint8)


def as_image(array: NDArray[Any]) -> Image.Image:
    """Return the image in an array whose channels, if it has any, come last."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    if not (array.size and (array.ndim == 2 or array.shape[2:] in ((3,), (4,)))):
        raise InputError(
            f"An array of shape {array.shape} is not an image. Give (height, width) or "
            "(height, width, channels), with the channels last."
        )
    if array.dtype.kind == "f" and ((array >= 0) & (array <= 1)).all():
        array = np.rint(array * 255).astype(np.uint8)
    if not (array.dtype == np.uint8 or (array.dtype == np.uint16 and array.ndim == 2)):
        raise InputError(
            f"An array of {array.dtype} from {array.min()} to {array.max()} has no known black "
            "and white. Give uint8, floats in [0, 1], or grey uint16."
        )
    return Image.fromarray(array)
