"""Targets derived from depth, through a pinhole camera. None depends on the depth's unit.

They work on inverse depth, which is linear across the image of a plane, so smoothing leaves a
plane as it is.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedwild.data.readers.maps.resizing import Map
from fedwild.data.readers.maps.textures import blur_width

FIELD_OF_VIEW = 60
"""In degrees, across the longer side."""
_LEAST_JUMP = 0.015
"""The share of depth by which a pixel may leave its slope, as rounding to 8 bits makes it do."""
_FULL_JUMP = 0.2
_STRONG_CURVATURE = 12.0
"""Distance over radius."""


def rays(height: int, width: int) -> Map:
    """Return where each pixel's centre lies at depth 1."""
    rows, columns = np.indices((height, width), np.float32)
    pitch = _pitch(height, width)
    x, y = (columns - (width - 1) / 2) * pitch, (rows - (height - 1) / 2) * pitch
    return np.stack([x, y, np.ones_like(x)], axis=2)


def unit(vectors: Map) -> Map:
    """Return the vectors at length 1, or NaN where they have no direction."""
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(length > 0, length, np.float32("nan"))


class Surface:
    """What a depth map of square pixels shows. Each target is NaN where the depth is."""

    def __init__(self, depth: Map) -> None:
        self._depth = depth
        self._rays = rays(*depth.shape)
        self._sigma = blur_width(*depth.shape)
        self._slopes = [_slope(1 / depth, axis) for axis in (1, 0)]

    @cached_property
    def normals(self) -> Map:
        """Unit vectors that point out of the surface, so (0, 0, -1) on a wall that faces us."""
        x, y = (slope / _pitch(*self._depth.shape) for slope in self._slopes)
        z = 1 / self._depth - x * self._rays[..., 0] - y * self._rays[..., 1]
        # The slope across an occluding edge belongs to neither surface.
        weights = np.where(self._jumps > _LEAST_JUMP, 1e-4, 1) * self._depth
        return unit(self._smoothed(-np.stack([x, y, z], axis=2), weights, 1.5))

    @property
    def edge_occlusion(self) -> Map:
        """How far depth jumps, as a share of itself. A slope or a crease gives 0."""
        excess = np.maximum(self._jumps - _LEAST_JUMP, 0)[..., None]
        height = self._smoothed(excess, 1, 1) * self._sigma * math.sqrt(2 * math.pi)
        return np.tanh(height / _FULL_JUMP)

    @property
    def reshading(self) -> Map:
        """The brightness of a matt surface under a light at the camera, which does not fade."""
        return np.clip(-(self.normals * unit(self._rays)).sum(axis=2, keepdims=True), 0, 1)

    @property
    def curvature(self) -> Map:
        """The greater and the lesser principal curvature, times depth. Above 0.5 is convex."""
        normals = unit(self._smoothed(self.normals, 1, 3))
        # Steps along the tangent plane, at depth 1, for one pixel across and one down.
        facing = np.minimum(_dot(normals, self._rays), -0.2)[..., None]
        across, down = (
            _pitch(*self._depth.shape)
            * (axis - self._rays * _dot(normals, axis)[..., None] / facing)
            for axis in np.eye(3, dtype=np.float32)[:2]
        )
        bend_across, bend_down = _slope(normals, 1), _slope(normals, 0)
        e, f, g = _dot(across, across), _dot(across, down), _dot(down, down)
        p, r = _dot(bend_across, across), _dot(bend_down, down)
        q = (_dot(bend_across, down) + _dot(bend_down, across)) / 2
        area = np.maximum(e * g - f * f, 1e-20)
        mean, product = (e * r - 2 * f * q + g * p) / (2 * area), (p * r - q * q) / area
        spread = np.sqrt(np.maximum(mean**2 - product, 0))
        principal = np.stack([mean + spread, mean - spread], axis=2)
        return 0.5 + 0.5 * np.tanh(principal / _STRONG_CURVATURE)

    @cached_property
    def _jumps(self) -> Map:
        from scipy.ndimage import median_filter

        window = 2 * round(3 * self._sigma) + 1
        slopes = [np.nan_to_num(slope) for slope in self._slopes]
        across = slopes[0] - median_filter(slopes[0], (1, window), mode="mirror")
        down = slopes[1] - median_filter(slopes[1], (window, 1), mode="mirror")
        return np.hypot(across, down) * self._depth

    def _smoothed(self, values: Map, weights: NDArray[Any] | float, widths: float) -> Map:
        from scipy.ndimage import gaussian_filter

        known = np.isfinite(values).all(axis=2)
        weight = np.where(known, weights, 0).astype(np.float32)[..., None]
        sigma = (widths * self._sigma, widths * self._sigma, 0)
        total = gaussian_filter(weight, sigma)
        usable = np.isfinite(self._depth)[..., None] & (total > 0)
        sums = gaussian_filter(np.nan_to_num(values) * weight, sigma)
        return sums / np.where(usable, total, np.float32("nan"))


def _pitch(height: int, width: int) -> float:
    return 2 * math.tan(math.radians(FIELD_OF_VIEW / 2)) / max(height, width)


def _dot(first: Map, second: Map) -> Map:
    return (first * second).sum(axis=-1)


def _slope(values: Map, axis: int) -> Map:
    """Return the central difference, or the one-sided one beside a border or a NaN."""
    unknown = np.float32("nan")
    before = np.diff(values, axis=axis, prepend=unknown)
    after = np.diff(values, axis=axis, append=unknown)
    return (
        np.where(np.isnan(before), after, before) + np.where(np.isnan(after), before, after)
    ) / 2
