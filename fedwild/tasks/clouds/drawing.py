"""A point cloud, seen from above one corner, with z up."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fedwild.tasks.palette import ramp

_TURN, _TILT = np.radians(35), np.radians(25)
_RIGHT = np.array([np.cos(_TURN), np.sin(_TURN), 0])
_AWAY = np.array([-np.sin(_TURN) * np.cos(_TILT), np.cos(_TURN) * np.cos(_TILT), -np.sin(_TILT)])
_DOWN = np.cross(_AWAY, _RIGHT)
_NEAR_TO_FAR = ((10, 25, 90), (40, 120, 200), (175, 220, 235))
_MOST_POINTS = 8192
_FINER = 2


def draw_cloud(cloud: NDArray[np.uint8], size: int) -> Image.Image:
    """Return a square picture of a cloud as its reader stores it. Nearer points are darker."""
    points = cloud[:_MOST_POINTS] / 127.5 - 1
    points = points[np.argsort(-points @ _AWAY)]
    side = size * _FINER
    places = (0.95 * points @ np.stack([_RIGHT, _DOWN], axis=1) + 1) * side / 2
    colours = ramp(points @ _AWAY / 1.6 + 0.5, _NEAR_TO_FAR)
    canvas, radius = Image.new("RGB", (side, side), "white"), max(1, side / 110)
    pen = ImageDraw.Draw(canvas)
    for (x, y), colour in zip(places.tolist(), colours.tolist(), strict=True):
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(colour))
    return canvas.reduce(_FINER)
