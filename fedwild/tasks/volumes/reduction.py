"""Averages a large scan down, for a classifier or a guard that reads it whole."""

import math
from dataclasses import replace

import numpy as np

from fedwild.data.volumes.scan import Scan

MOST_KEPT_VOXELS = 2**22
"""Twice the largest planned patch."""


def reduced(scan: Scan) -> Scan:
    """Return the scan with its finest axes halved until it has at most `MOST_KEPT_VOXELS`."""
    size, extent = list(scan.shape), scan.shape * scan.spacing
    while math.prod(size) > MOST_KEPT_VOXELS:
        axis = int(np.where(np.greater(size, 1), extent / size, np.inf).argmin())
        size[axis] = (size[axis] + 1) // 2
    if tuple(size) == scan.shape:
        return scan
    import torch  # Only here, so that `fedwild inspect` stays quick on small scans.
    from monai.transforms import Resize

    resize = Resize(size, mode="area")
    voxels = [resize(torch.from_numpy(own[None].astype(np.float32))).numpy() for own in scan.voxels]
    return replace(scan, voxels=np.concatenate(voxels).astype(np.float16), spacing=extent / size)
