"""The shapes that annotators draw: the box around each, and the pixels that it covers."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Point = tuple[float, float]
"""Distances in pixels from the image's left and top edges."""
Polygon = tuple[Point, ...]
Corners = tuple[float, float, float, float]
"""Left, top, right, bottom."""

_ELLIPSE_CORNERS = 120


class Runs(NamedTuple):
    """Brushed pixels in a window of the image, as the lengths of clear and painted runs in turn."""

    left: int
    top: int
    width: int
    height: int
    counts: tuple[int, ...]
    by_column: bool = False

    def pixels(self) -> NDArray[np.bool_]:
        """Return the window."""
        flat = np.repeat(np.arange(len(self.counts)) % 2 == 1, self.counts)
        return flat.reshape((self.height, self.width), order="F" if self.by_column else "C")


class Shape(NamedTuple):
    """One object, or a part of one. A line or a point has neither polygons nor runs."""

    name: str
    polygons: tuple[Polygon, ...] = ()
    runs: Runs | None = None
    group: str = ""
    """Shapes of one class that share it are the parts of one object."""


def rectangle(corners: Sequence[float], degrees: float = 0) -> Polygon:
    """Return a box, turned clockwise around its centre."""
    left, top, right, bottom = corners
    return _turned(((left, top), (right, top), (right, bottom), (left, bottom)), degrees)


def ellipse(x: float, y: float, across: float, down: float, degrees: float = 0) -> Polygon:
    """Return the ellipse with this centre and these radii, turned clockwise."""
    angles = (math.tau * step / _ELLIPSE_CORNERS for step in range(_ELLIPSE_CORNERS))
    return _turned([(x + across * math.cos(a), y + down * math.sin(a)) for a in angles], degrees)


def corners_of(points: Iterable[Point]) -> Corners:
    """Return the box around some points."""
    array = np.array(list(points), float)
    (left, top), (right, bottom) = array.min(axis=0).tolist(), array.max(axis=0).tolist()
    return left, top, right, bottom


def extreme_points(shape: Shape) -> list[Point]:
    """Return points that span the shape's box. There are none if it has no area."""
    points = [point for polygon in shape.polygons for point in polygon]
    if (runs := shape.runs) and (pixels := runs.pixels()).any():
        xs, ys = (np.flatnonzero(pixels.any(axis=axis)).tolist() for axis in (0, 1))
        points.append((runs.left + xs[0], runs.top + ys[0]))
        points.append((runs.left + xs[-1] + 1, runs.top + ys[-1] + 1))
    return points


def paint(canvas: NDArray[np.int16], shape: Shape, value: int) -> None:
    """Give the value to each pixel whose centre lies in the shape."""
    for polygon in shape.polygons:
        _fill(canvas, np.array(polygon) - 0.5, value)
    if runs := shape.runs:
        pixels = runs.pixels()[max(-runs.top, 0) :, max(-runs.left, 0) :]
        window = canvas[max(runs.top, 0) :, max(runs.left, 0) :]
        height, width = np.minimum(pixels.shape, window.shape)
        window[:height, :width][pixels[:height, :width]] = value


def _turned(points: Sequence[Point], degrees: float) -> Polygon:
    array = np.array(points, float)
    if degrees:
        with np.errstate(all="ignore"):  # What is no number stays so, and is reported later.
            cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
            array = (array - array.mean(axis=0)) @ [[cos, sin], [-sin, cos]] + array.mean(axis=0)
    return tuple((round(x, 6), round(y, 6)) for x, y in array.tolist())


def _fill(canvas: NDArray[np.int16], points: NDArray[np.float64], value: int) -> None:
    """Fill by the even-odd rule. Pillow also fills the outline, which makes every shape grow."""
    size = canvas.shape[::-1]
    left, top = np.ceil(points.min(axis=0)).clip(0, size).astype(int)
    right, bottom = np.ceil(points.max(axis=0)).clip(0, size).astype(int)
    (x, y), (next_x, next_y) = points.T, np.roll(points, -1, axis=0).T
    heights = np.arange(top, bottom)[:, None]
    row, edge = np.nonzero((y <= heights) != (next_y <= heights))
    along = (top + row - y[edge]) / (next_y - y)[edge]
    columns = np.ceil(x[edge] + along * (next_x - x)[edge]).clip(left, right).astype(int)
    crossings = np.zeros((bottom - top, right - left + 1), bool)
    np.logical_xor.at(crossings, (row, columns - left), True)
    canvas[top:bottom, left:right][np.logical_xor.accumulate(crossings, axis=1)[:, :-1]] = value
