"""Joints, and the limbs that their names imply."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw

from fedwild.data.annotations import NO_CLASS, Annotations
from fedwild.tasks.palette import Colour, class_colour

_SIDE_COLOURS = {"left": class_colour(6), "right": class_colour(2)}
_MIDDLE_COLOUR = class_colour(9)
_SPINE = ("pelvis", "thorax", "neck", "upper_neck", "head", "head_top")


def draw_joints(canvas: Image.Image, annotations: Annotations, classes: Sequence[str]) -> None:
    """Draw on the canvas. Left is cyan and right is orange, so that a swap shows."""
    names = [re.sub(r"[\W_]+", "_", name.casefold()) for name in classes]
    marked = {
        int(index): tuple((point.clip(-1, 2) * canvas.size).tolist())
        for point, index in zip(annotations["joints"], annotations["joint_classes"], strict=True)
        if index != NO_CLASS and np.isfinite(point).all()
    }
    places = {names[index]: place for index, place in marked.items()}
    pen, width = ImageDraw.Draw(canvas), max(1, round(max(canvas.size) / 130))
    for start, end in _limbs(names):
        if start in places and end in places:
            colour = _side_colour(end) if _side(start) in (_side(end), "") else None
            pen.line([*places[start], *places[end]], colour or _MIDDLE_COLOUR, width)
    for index, (x, y) in marked.items():
        colour, radius = _side_colour(names[index]) or class_colour(index), width + 1.5
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), colour, "black")


def _limbs(names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the pairs to join, for the joints that the data set has."""
    yield from pairwise(name for name in _SPINE if name in names)
    for middle, joint in ((("thorax", "neck"), "shoulder"), (("pelvis",), "hip")):
        if centre := next((name for name in middle if name in names), None):
            yield from ((centre, f"{side}_{joint}") for side in _SIDE_COLOURS)
        else:
            yield f"left_{joint}", f"right_{joint}"
    for side in _SIDE_COLOURS:
        yield "nose", f"{side}_eye"
        for chain in ("eye ear", "shoulder elbow wrist", "shoulder hip knee ankle"):
            yield from pairwise(f"{side}_{joint}" for joint in chain.split())


def _side(name: str) -> str:
    return next((word for word in name.split("_") if word in _SIDE_COLOURS), "")


def _side_colour(name: str) -> Colour | None:
    return _SIDE_COLOURS.get(_side(name))
