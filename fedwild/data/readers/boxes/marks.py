"""An image's boxes as a file gives them, and the sound boxes that can be made of them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fedwild.data.annotations import Annotations
from fedwild.data.classes import class_key
from fedwild.data.files import Unreadable
from fedwild.data.readers.frames import Frame, Size

# Tools disagree by a pixel on where an image begins and ends, which is no fault.
_SLACK_PIXELS = 1.01


class Box(NamedTuple):
    """One object, unchecked."""

    name: str
    left: float
    top: float
    right: float
    bottom: float
    crowd: bool = False


class Marks(NamedTuple):
    """An entry's `details`."""

    boxes: tuple[Box, ...] = ()
    size: Size | None = None
    """Of the picture that was annotated, if the file says."""
    in_shares: bool = False
    first_pixel: int | None = None
    """Set where corners number the pixels that the box includes, from this number on. Otherwise
    they are distances from the image's edges."""


def box_annotations(
    marks: Marks, frame: Frame, classes: Sequence[str]
) -> tuple[Annotations, list[str]]:
    """Return the upright image's sound boxes and what was wrong with any; or raise Unreadable."""
    values = [value for box in marks.boxes for value in box[1:5]]
    if not marks.in_shares and any(0 < v < 1 for v in values) and all(v <= 1.01 for v in values):
        raise Unreadable("its boxes are in shares of the image; this format takes pixels")
    kept: dict[Box, None] = {}
    faults = []
    for given in marks.boxes:
        box, fault = _mended(given._replace(name=class_key(given.name)), marks, frame.size)
        if box in kept:
            fault = "is there twice; kept once"
        if box:
            kept[box] = None
        if fault:
            faults.append(f"a box of '{given.name}' {fault}")
    corners = frame.shares(np.array([box[1:5] for box in kept], float).reshape(-1, 2, 2))
    index_of = _indices(tuple(classes))
    annotations: Annotations = {
        "boxes": np.sort(corners, axis=1).reshape(-1, 4).astype(np.float32),
        "box_classes": np.array([index_of[box.name] for box in kept], np.int16),
        "crowds": np.array([box.crowd for box in kept], bool),
    }
    return annotations, faults


def _mended(box: Box, marks: Marks, size: Size) -> tuple[Box | None, str]:
    """Return the box as distances in pixels, within the image, and its fault if it has one."""
    if not all(map(math.isfinite, box[1:5])):
        return None, "has a corner that is not a number; dropped"
    (left, right), (top, bottom) = sorted((box.left, box.right)), sorted((box.top, box.bottom))
    # Before pixels are included: equal corners come from a stray click, not from a tiny object.
    if left == right or top == bottom:
        return None, "has no area; dropped"
    fault = "" if (left, top) == (box.left, box.top) else "has reversed corners; put in order"
    if (first := marks.first_pixel) is not None:
        left, top, right, bottom = left - first, top - first, right - first + 1, bottom - first + 1
    edges = list(zip((left, top, right, bottom), size * 2, strict=True))
    if marks.in_shares:
        edges = [(edge * side, side) for edge, side in edges]
    left, top, right, bottom = (min(max(edge, 0), side) for edge, side in edges)
    if min((right - left) / size[0], (bottom - top) / size[1]) < 1e-6:  # Nothing, in float32.
        return None, "has no area within the image; dropped"
    if any(max(-edge, edge - side) > _SLACK_PIXELS for edge, side in edges):
        fault = "reaches outside the image; clipped"
    return Box(box.name, left, top, right, bottom, box.crowd), fault


@lru_cache(maxsize=1)
def _indices(classes: tuple[str, ...]) -> dict[str, int]:
    return {class_key(name): index for index, name in enumerate(classes)}
