"""Segments a whole scan on its own voxels, in memory that does not grow with its size."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedwild.data.volumes.scan import Scan
from fedwild.tasks.volumes.options import VolumeOptions
from fedwild.tasks.volumes.patches import standardised
from fedwild.trust.risk import THRESHOLDS, step_of
from models.network import Network

MOST_VALUES = 2**28
"""A gigabyte of numbers. A scan that needs more is segmented in slabs."""
MANY_PATCHES = 16
"""In a scan that holds more, windows overlap by a quarter, which is three times as fast."""
Region = tuple[slice, ...]


class Segments(NamedTuple):
    """What a model says of each of a scan's voxels."""

    mask: NDArray[np.uint8]
    objects: NDArray[np.uint8]
    """The likeliest class other than the background."""
    reach: NDArray[np.uint8]
    """How many of the `THRESHOLDS` that class's probability reaches. In the mask, it is all."""

    def margin(self, threshold: float) -> NDArray[np.bool_]:
        """Say which voxels are within the margin."""
        return self.reach > step_of(threshold)


def segment(model: Network, scan: Scan, options: VolumeOptions, prior: Tensor) -> NDArray[np.uint8]:
    """Return the class of each of the scan's voxels. The prior is added to the logits."""
    mask = np.empty(scan.shape, np.uint8)
    for place, inner, shape, logits in _slabs(model, scan, options, prior):
        mask[place] = _likeliest(logits, range(len(logits)), shape)[0][inner].numpy()
    return mask


def segment_widely(
    model: Network, scan: Scan, options: VolumeOptions, prior: Tensor, objects: Sequence[int]
) -> Segments:
    """Return the same with what a margin needs."""
    found = Segments(*(np.empty(scan.shape, np.uint8) for _ in range(3)))
    others = [index for index in range(len(prior)) if index not in objects]
    for place, inner, shape, logits in _slabs(model, scan, options, prior):
        logs = logits.sub_(logits.logsumexp(dim=0))
        nearest, best = _likeliest(logs, objects, shape)
        reach = torch.empty_like(nearest)
        for plane, own in zip(reach, best, strict=True):  # Indices take eight bytes each.
            plane.copy_(torch.bucketize(own, THRESHOLDS.log(), right=True))
        mask, _ = _likeliest(logs, others, shape, (nearest.clone(), best))
        reach.masked_fill_(mask == nearest, len(THRESHOLDS))
        for whole, part in zip(found, (mask, nearest, reach), strict=True):
            whole[place] = part[inner].numpy()
        del best
    return found


@torch.no_grad()
def _slabs(
    model: Network, scan: Scan, options: VolumeOptions, prior: Tensor
) -> Iterator[tuple[Region, Region, list[int], Tensor]]:
    """Yield a slab's place in the scan and within its own rim, its shape, and its coarse logits."""
    model.eval()
    zoom, modalities = scan.spacing / options.spacing, len(scan.voxels)
    resampled = scan.shape * zoom
    patches = np.maximum(resampled / options.patch, 1)
    values = math.prod(scan.shape) * max(3, modalities + 1)
    values += int(resampled.prod()) * (2 * len(prior) + modalities)
    axis = int(patches.argmax())
    length, margin = scan.shape[axis], math.ceil(options.patch[axis] / zoom[axis] / 2)
    slabs = min(math.ceil(values / MOST_VALUES), math.ceil(patches[axis]), length)
    overlap = 0.25 if patches.prod() > MANY_PATCHES else 0.5
    before = (slice(None),) * axis
    for start, stop in pairwise(np.linspace(0, length, slabs + 1).astype(int).tolist()):
        low, high = max(0, start - margin), min(length, stop + margin)
        region = (*before, slice(low, high))
        shape = [*scan.voxels[0][region].shape]
        size = (shape * zoom).round().clip(1).astype(int).tolist()
        inputs = _resized(standardised(scan, region, options.windows), size)
        place, inner = ((*before, slice(start - at, stop - at)) for at in (0, low))
        yield place, inner, shape, _logits(model, inputs, options, overlap).add_(prior)


def _logits(model: Network, inputs: Tensor, options: VolumeOptions, overlap: float) -> Tensor:
    from monai.inferers import sliding_window_inference

    logits = sliding_window_inference(
        *(inputs[None], options.patch, 2, lambda patches: model(patches).outputs),
        overlap=overlap,
        mode="gaussian",
        sw_device=next(model.parameters()).device,
        device="cpu",
    )
    assert isinstance(logits, Tensor)
    return logits[0]


def _likeliest(
    logits: Tensor,
    indices: Iterable[int],
    shape: list[int],
    so_far: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the best of some classes, and its logit. Resampling those gives smooth borders."""
    labels, best = so_far or (torch.zeros(shape, dtype=torch.uint8), torch.full(shape, -math.inf))
    for index in indices:
        own = _resized(logits[index : index + 1], shape)[0]
        labels.masked_fill_(own > best, index)
        torch.maximum(best, own, out=best)
        del own  # Only one class is held at a time.
    return labels, best


def _resized(values: Tensor, size: list[int]) -> Tensor:
    if list(values.shape[1:]) == size:
        return values
    return functional.interpolate(values[None], size, mode="trilinear")[0]
