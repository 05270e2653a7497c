"""Stored values as depth, unit normals or shares of [0, 1], with NaN where they are unknown."""

import numpy as np

from fedwild.data.annotations import MAP_CHANNELS
from fedwild.data.files import Unreadable
from fedwild.data.readers.maps.resizing import Map
from fedwild.data.readers.maps.stored import STEPS, Stored
from fedwild.data.readers.maps.surfaces import rays, unit
from fedwild.data.readers.maps.targets import DEPTH

_DEEPEST = 65535
_UNKNOWN = np.float32("nan")
# Taskonomy's 16-bit responses use only the low end of their range. Omnidata's loader cuts here.
_TASKONOMY_TOPS = {"edge_texture": 0.25, "edge_occlusion": 0.04, "keypoints2d": 0.025}


def read_quantity(target: str, stored: Stored, folder: str, taskonomy: bool) -> Map:
    """Return a target shaped (height, width, channels), or raise Unreadable."""
    values = _channels(stored, MAP_CHANNELS[target])
    floats = stored.values.dtype.kind == "f"
    top = 1 if floats else 255 if stored.values.dtype.itemsize == 1 else _DEEPEST
    if target == DEPTH:
        depth = _depth(values, top, taskonomy)
        return _along_axis(depth) if folder == "depth_euclidean" else depth
    if target == "normals":
        signed = floats and (values < 0).any()
        return _normals(values if signed else 2 * values / top - 1, stored, taskonomy)
    if taskonomy and target == "curvature" and top == 255:
        return np.minimum(values / 254, 1)  # 127 is flat.
    if (values < -0.01).any() or (values > 1.01 * top).any():
        raise Unreadable(f"values outside 0 to {top}; scale them to that range")
    scale = _TASKONOMY_TOPS.get(target, 1) if taskonomy and top == _DEEPEST else 1
    return np.clip(values / (top * scale), 0, 1)


def _channels(stored: Stored, count: int) -> Map:
    with np.errstate(over="ignore"):
        values = stored.shown().astype(np.float32)
    values[~np.isfinite(values)] = _UNKNOWN
    if count == 1 and (np.ptp(values, axis=2) > 0).any():
        raise Unreadable("a colour picture, not a map of values; save the values in one channel")
    if values.shape[2] < count:
        raise Unreadable(f"too few channels; save {count}")
    return values[..., :count]


def _depth(values: Map, top: int, taskonomy: bool) -> Map:
    known = (values > 0) & ((values != _DEEPEST) | (top != _DEEPEST))
    depth = values / (top if top != _DEEPEST else 512 if taskonomy else 1000)
    half = np.finfo(np.float16)
    return np.where(known & (depth >= half.tiny) & (depth <= half.max), depth, _UNKNOWN)


def _along_axis(distance: Map) -> Map:
    return distance / np.linalg.norm(rays(*distance.shape[:2]), axis=2, keepdims=True)


def _normals(vectors: Map, stored: Stored, taskonomy: bool) -> Map:
    """Black and mid-grey, which mark what is unknown, are far from length 1."""
    length = np.linalg.norm(vectors, axis=2, keepdims=True)
    normals = unit(np.where(abs(length - 1) < 0.5, vectors, _UNKNOWN))
    if np.nansum(normals[..., 2]) > 0:
        # What is seen faces the camera, so this z points at it: a bluish map, whose y is up.
        normals *= np.array([1, 1 if taskonomy else -1, -1], np.float32)
    swap, mirror_x, mirror_y = STEPS[stored.turn]
    signs = np.array([-1 if mirror_x else 1, -1 if mirror_y else 1, 1], np.float32)
    return normals[..., [1, 0, 2] if swap else [0, 1, 2]] * signs
