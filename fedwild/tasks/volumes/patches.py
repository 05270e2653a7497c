"""Cuts a patch at the run's spacing out of a scan at its own, and reads no more of it than that."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwild.data.annotations import NO_CLASS
from fedwild.data.volumes.geometry import Floats
from fedwild.data.volumes.scan import Scan
from fedwild.data.volumes.statistics import Window
from fedwild.errors import InputError
from fedwild.tasks.volumes.drawing import THICK
from fedwild.tasks.volumes.options import ScanOptions, VolumeOptions

ON_A_CLASS = 0.5
"""The share of patches that are put on a class, since most of a scan is background."""
WARPED, MOST_DEGREES, MOST_ZOOM = 0.3, 15, 0.15
RESTYLED, MOST_GAIN, MOST_NOISE = 0.3, 0.2, 0.1


def standardised(scan: Scan, region: tuple[slice, ...], windows: Sequence[Window | None]) -> Tensor:
    """Return part of a scan as the network takes it, but at the scan's own spacing."""
    if len(scan.voxels) != len(windows):
        raise InputError(
            f"A scan has {len(scan.voxels)} modalities, and the run's model takes {len(windows)}. "
            "Give all scans the same ones."
        )
    values = torch.from_numpy(np.array(scan.voxels[(slice(None), *region)])).float()
    for own, (mean, deviation), window in zip(values, scan.moments.tolist(), windows, strict=True):
        if window:
            own.mul_(deviation).add_(mean).clamp_(window.low, window.high)
            own.sub_(window.mean).div_(window.deviation)
    return values


def typical_patch(scan: Scan, options: VolumeOptions) -> tuple[Tensor, Tensor]:
    """Return a patch and its classes, on a class if there is one, and the same each time."""
    spots = scan.spots if scan.spots is not None and len(scan.spots) else np.array([scan.shape]) / 2
    return _cut(scan, options, spots[0], np.eye(3))


def random_patch(
    scan: Scan, options: VolumeOptions, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Return an augmented patch and its classes. None is mirrored, as classes may have sides."""
    centre, warp = rng.uniform(size=3) * scan.shape, np.eye(3)
    if scan.spots is not None and len(scan.spots) and rng.uniform() < ON_A_CLASS:
        centre = rng.choice(scan.spots) + rng.uniform(-0.25, 0.25, 3) * _reach(scan, options)
    if rng.uniform() < WARPED:
        warp = random_turn(options, rng) * np.exp(rng.uniform(-MOST_ZOOM, MOST_ZOOM))
    values, labels = _cut(scan, options, centre, warp)
    return restyle(values, rng), labels


def random_turn(options: ScanOptions, rng: np.random.Generator) -> Floats:
    """Return a small rotation of millimetres. Thick slices are turned only in their plane."""
    from scipy.spatial.transform import Rotation

    spacing, degrees = np.array(options.spacing), rng.uniform(-MOST_DEGREES, MOST_DEGREES, 3)
    if spacing.max() > THICK * spacing.min():
        degrees *= spacing == spacing.max()
    return np.asarray(Rotation.from_rotvec(degrees, degrees=True).as_matrix())


def restyle(values: Tensor, rng: np.random.Generator) -> Tensor:
    """Change the gain, offset and noise of some modalities, in place."""
    for own in values:
        if rng.uniform() < RESTYLED:
            gain, offset = rng.uniform(-MOST_GAIN, MOST_GAIN, 2).tolist()
            noise = torch.from_numpy(rng.standard_normal(own.shape, np.float32))
            own.mul_(1 + gain).add_(offset).add_(noise, alpha=rng.uniform(0, MOST_NOISE))
    return values


def _reach(scan: Scan, options: VolumeOptions) -> Floats:
    """Return a patch's size in the scan's voxels."""
    return np.asarray(np.multiply(options.patch, options.spacing) / scan.spacing)


def _cut(
    scan: Scan, options: VolumeOptions, centre: NDArray[np.number], warp: Floats
) -> tuple[Tensor, Tensor]:
    """Beyond the scan, values are 0 and voxels have no class."""
    from monai.networks.layers import AffineTransform

    reach, last = _reach(scan, options), np.array(options.patch) - 1
    spare = scan.shape - reach
    # In whole voxels, so that a patch at the scan's own spacing is not blurred.
    start = np.clip(centre - reach / 2, spare.clip(max=0), spare.clip(min=0)).round()
    matrix = warp * options.spacing / scan.spacing[:, None]
    origin = start + (reach - 1) / 2 - matrix @ last / 2
    corners = np.array([*product((0, 1), repeat=3)]) * last @ matrix.T + origin
    low = np.floor(corners.min(axis=0)).clip(0, np.array(scan.shape) - 1).astype(int)
    region = tuple(map(slice, low, np.ceil(corners.max(axis=0)).clip(low).astype(int) + 1))
    theta = torch.from_numpy(np.column_stack([matrix, origin - low])).float()

    def sampled(values: Tensor, mode: str) -> Tensor:
        transform = AffineTransform(options.patch, mode=mode, align_corners=False)
        result: Tensor = transform(values[None], theta)[0]
        return result

    labels = torch.from_numpy(scan.labels(region))[None].float().sub_(NO_CLASS)
    values = standardised(scan, region, options.windows)
    return sampled(values, "bilinear"), sampled(labels, "nearest")[0].long() + NO_CLASS
