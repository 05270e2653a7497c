"""Fits a whole scan into the network's patch. Nothing is cut off, as a finding may lie anywhere."""

import numpy as np
import torch
from torch import Tensor

from fedwild.data.volumes.scan import Scan
from fedwild.tasks.volumes.options import ScanOptions
from fedwild.tasks.volumes.patches import random_turn, restyle, standardised
from fedwild.tasks.volumes.reduction import reduced

MOVED, MOST_SHIFT = 0.5, 0.05


def size_at_spacing(scan: Scan, options: ScanOptions) -> list[int]:
    """Return the voxels that the scan has at the run's spacing, which may exceed the patch."""
    size: list[int] = (scan.shape * scan.spacing / options.spacing).round().astype(int).tolist()
    return [max(1, each) for each in size]


def fitted(scan: Scan, options: ScanOptions) -> Tensor:
    """Return the scan in the middle of a patch of zeros. An axis that is too long is shrunk."""
    from monai.transforms import SpatialPad

    size = list(map(min, size_at_spacing(scan, options), options.patch))
    # Interpolating would skip voxels where an axis is halved or more, so those are averaged.
    coarse = [new if old >= 2 * new else old for old, new in zip(scan.shape, size, strict=True)]
    values = _resized(standardised(scan, (), options.windows), coarse, "area")
    return _plain(SpatialPad(options.patch)(_resized(values, size, "trilinear")))


def overview(scan: Scan, options: ScanOptions) -> Tensor:
    """Return a scan of any size as a guard sees it."""
    return fitted(reduced(scan), options)


def augmented(patch: Tensor, options: ScanOptions, rng: np.random.Generator) -> Tensor:
    """Return it turned, moved and restyled. A side or a size may be the class, so both are kept."""
    from monai.networks.layers import AffineTransform

    if rng.uniform() < MOVED:
        spacing, middle = np.array(options.spacing), (np.array(options.patch) - 1) / 2
        matrix = random_turn(options, rng) * spacing / spacing[:, None]
        shift = rng.uniform(-MOST_SHIFT, MOST_SHIFT, 3) * options.patch
        theta = torch.from_numpy(np.column_stack([matrix, middle + shift - matrix @ middle]))
        patch = AffineTransform(options.patch, align_corners=False)(patch[None], theta.float())[0]
    return restyle(patch, rng)


def _resized(values: Tensor, size: list[int], mode: str) -> Tensor:
    from monai.transforms import Resize

    return values if list(values.shape[1:]) == size else _plain(Resize(size, mode=mode)(values))


def _plain(values: Tensor) -> Tensor:
    """MONAI gives a subclass, whose metadata would slow every layer."""
    return values.as_subclass(Tensor)
