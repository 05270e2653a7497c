"""COCO's average precision, from counts by class and confidence that add up across sites.

Within a bin of confidence the order of boxes is lost. That is the only departure from pycocotools,
and `AveragePrecision.error` bounds it.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.ops import box_area, box_iou

from fedwild.payload import Channel
from fedwild.tasks.contract import zeros
from models.detector import Objects

BINS = 250
OVERLAPS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
RIGHT, WRONG, IGNORED = range(3)
Counts = NDArray[np.float64]


class AveragePrecision(NamedTuple):
    """One class's, at one overlap."""

    value: float
    error: float
    """How far the exact figure can lie from it."""


def no_detections(classes: int) -> Channel:
    """Return the counts for no images."""
    outcomes = {name: zeros(classes, len(OVERLAPS), BINS) for name in ("right", "wrong")}
    return {"objects": zeros(classes), **outcomes}


def add_detections(counts: Channel, found: Objects, truth: Objects, crowds: Tensor) -> None:
    """Add one image's detections, the most confident first, to the counts."""
    assert found.scores is not None
    counts["objects"] += torch.bincount(truth.classes[~crowds], minlength=len(counts["objects"]))
    outcomes = torch.from_numpy(_match(found, truth, crowds))
    bins = (found.scores * BINS).long().clamp(0, BINS - 1)
    for name, outcome in (("right", RIGHT), ("wrong", WRONG)):
        box, overlap = (outcomes == outcome).nonzero(as_tuple=True)
        cells = found.classes[box], overlap, bins[box]
        counts[name].index_put_(cells, torch.ones((), dtype=torch.float64), accumulate=True)


def average_precision(right: Counts, wrong: Counts, objects: float) -> AveragePrecision:
    """Return the mean of the precisions at 101 recalls, from the counts in each bin."""
    right, wrong = right[::-1].round(), wrong[::-1].round()
    objects = max(round(objects), 1)
    needed = np.searchsorted(np.arange(objects + 1) / objects, RECALLS).clip(min=1)
    hits, misses = right.cumsum(), wrong.cumsum()
    bins = np.searchsorted(hits, needed)
    # Precision peaks at a bin's last right box. What is unknown is how many wrong ones precede it.
    best, middle, worst = (
        _envelope(hits / np.maximum(hits + misses - later * wrong, 1), right > 0)[bins].mean()
        for later in (1, 1 / (right + 1), 0)
    )
    return AveragePrecision(float(middle), float(max(best - middle, middle - worst)))


def _envelope(precisions: Counts, is_peak: NDArray[np.bool_]) -> Counts:
    """Return the best precision from each bin on, and then 0 for recalls that are never reached."""
    return np.maximum.accumulate(np.append(precisions * is_peak, 0)[::-1])[::-1]


def _match(found: Objects, truth: Objects, crowds: Tensor) -> NDArray[np.int64]:
    """Return each detection's outcome at each of the `OVERLAPS`."""
    outcomes = np.full((len(found.boxes), len(OVERLAPS)), WRONG)
    of_any_class = _overlaps(found.boxes.double(), truth.boxes.double(), crowds)
    overlaps = (of_any_class * (found.classes[:, None] == truth.classes)).numpy()
    is_crowd = crowds.numpy()
    is_free = np.tile(~is_crowd, (len(OVERLAPS), 1))
    for box in np.flatnonzero((overlaps >= OVERLAPS[0]).any(axis=1)):
        outcomes[box, overlaps[box, is_crowd].max(initial=0) >= OVERLAPS] = IGNORED
        open_to = overlaps[box] * is_free
        matched = np.flatnonzero(open_to.max(axis=1) >= OVERLAPS)
        outcomes[box, matched] = RIGHT
        is_free[matched, open_to.argmax(axis=1)[matched]] = False
    return outcomes


def _overlaps(found: Tensor, truth: Tensor, crowds: Tensor) -> Tensor:
    """Return the IoU of each pair; for a crowd, the share of the detection that lies in it."""
    iou: Tensor = box_iou(found, truth).nan_to_num()
    areas = box_area(found)[:, None]
    shared = iou * (areas + box_area(truth)) / (1 + iou)
    return torch.where(crowds, (shared / areas).nan_to_num(), iou)
