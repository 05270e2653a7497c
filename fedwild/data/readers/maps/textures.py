"""Targets derived from the image's brightness, in [0, 1]. Their scales are fixed."""

import numpy as np

from fedwild.data.readers.maps.resizing import Map

_FULL_EDGE = 0.4
"""The step in brightness that gives 1."""
_STRONG_CORNER = 0.12


def blur_width(height: int, width: int) -> float:
    """Return the Gaussian's sigma in pixels, which keeps its share of a larger image."""
    return max(1.0, (height * width) ** 0.5 / 128)


def edge_texture(brightness: Map) -> Map:
    """Return the size of the smoothed gradient."""
    return np.minimum(np.hypot(*_steps(brightness)) / _FULL_EDGE, 1)


def keypoints2d(brightness: Map) -> Map:
    """Return the structure tensor's lesser eigenvalue, rooted (Shi and Tomasi, 1994).

    It is high at corners and blobs, and zero along a straight edge.
    """
    from scipy.ndimage import gaussian_filter

    down, across = _steps(brightness)
    sigma = 1.5 * blur_width(*brightness.shape)
    xx, yy, xy = (gaussian_filter(each, sigma) for each in (across**2, down**2, across * down))
    lesser = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
    return np.tanh(np.sqrt(np.maximum(lesser, 0)) / _STRONG_CORNER)


def _steps(brightness: Map) -> list[Map]:
    """Return the gradient down and across, scaled so that a sharp step gives about its height."""
    from scipy.ndimage import gaussian_filter

    sigma = blur_width(*brightness.shape)
    scale = sigma * (2 * np.pi) ** 0.5
    return [scale * gaussian_filter(brightness, sigma, order) for order in ((1, 0), (0, 1))]
