"""Boxes, each with its class and its score."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from fedwild.data.annotations import NO_CLASS, Annotations
from fedwild.tasks.palette import Colour, class_colour, font, ink_on, one_line

_LONGEST_NAME = 24
_SMALLEST_LABELLED = 96
"""In a smaller image, labels would hide everything."""


def draw_boxes(canvas: Image.Image, annotations: Annotations, classes: Sequence[str]) -> None:
    """Draw on the canvas. The surest box goes on top."""
    indices, scores = annotations["box_classes"], annotations.get("box_scores")
    crowds = annotations.get("crowds", np.zeros(len(indices), bool))
    difficult = annotations.get("difficult", np.zeros(len(indices), bool))
    boxes = annotations["boxes"].reshape(-1, 2, 2).astype(np.float64)
    shown = np.flatnonzero((indices != NO_CLASS) & np.isfinite(boxes).all(axis=(1, 2)))
    if scores is not None:
        shown = shown[np.argsort(scores[shown], kind="stable")]
    corners = np.sort(boxes.clip(0, 1), axis=1) * np.subtract(canvas.size, 1)
    pen, side = ImageDraw.Draw(canvas), max(canvas.size)
    for row in shown:
        width = 1 if crowds[row] else max(1, round(side / 280))
        pen.rectangle(
            corners[row].ravel().round().tolist(), None, class_colour(indices[row]), width
        )
    for row in shown if side >= _SMALLEST_LABELLED else ():
        text = one_line(classes[indices[row]], _LONGEST_NAME)
        text += " (difficult)" if difficult[row] else " (crowd)" if crowds[row] else ""
        text += "" if scores is None else f" {scores[row]:.2f}"
        _label(canvas, corners[row, 0].tolist(), text, class_colour(indices[row]))


def draw_margin(canvas: Image.Image, annotations: Annotations) -> None:
    """Mark only the corners of less sure boxes, so that they are not taken for answers."""
    pen, last = ImageDraw.Draw(canvas), np.subtract(canvas.size, 1)
    boxes = annotations["boxes"].reshape(-1, 2, 2).clip(0, 1) * last
    for (start, end), index in zip(boxes, annotations["box_classes"], strict=True):
        width, height = (end - start) / 5
        for x, across in ((start[0], width), (end[0], -width)):
            for y, down in ((start[1], height), (end[1], -height)):
                pen.line([(x + across, y), (x, y), (x, y + down)], class_colour(index))


def _label(canvas: Image.Image, corner: Sequence[float], text: str, colour: Colour) -> None:
    """Write above a box's corner, or as near to it as the image's edges allow."""
    pen, size = ImageDraw.Draw(canvas), max(9, max(canvas.size) // 50)
    width, height = pen.textlength(text, font(size)) + 3, round(1.2 * size)
    left, top = max(0, min(corner[0], canvas.width - width)), max(0, corner[1] - height)
    pen.rectangle((left, top, left + width, top + height), colour)
    pen.text((left + 2, top), text, ink_on(colour), font(size))
