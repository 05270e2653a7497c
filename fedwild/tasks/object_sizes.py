"""How large the objects in a site's training images are, which decides a plan's resolution."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median, median_low

import numpy as np

from fedwild.data.annotations import NO_CLASS, Annotations, file_mask
from fedwild.data.classes import is_background
from fedwild.data.contract import Examples

MOST_IMAGES = 100


def object_size(examples: Examples, classes: Sequence[str], least: int) -> float:
    """Return a share of the image's side, to half an octave, or 0 if no class has enough images.

    It is the median size of the smallest class of boxes, or the median width of the median class of
    masks, since a scene always has some class that is thin.
    """
    sizes, has_boxes = defaultdict(list), False
    for row in range(min(len(examples), max(least, MOST_IMAGES))):
        own = {name: each[0] for name, each in examples.annotations(np.array([row])).items()}
        has_boxes = "boxes" in own
        for index, size in _of_boxes(own) if has_boxes else _of_mask(own, classes):
            sizes[index].append(size)
    usual = [median(each) for each in sizes.values() if len(each) >= least]
    size = (min if has_boxes else median_low)(usual or [0])
    return float(2 ** (round(2 * math.log2(size)) / 2)) if size else 0.0


def _of_boxes(own: Annotations) -> Iterator[tuple[int, float]]:
    sides = np.sqrt((own["boxes"][:, 2:] - own["boxes"][:, :2]).prod(axis=1))
    classes = np.where(own["crowds"], NO_CLASS, own["box_classes"])
    for index in np.unique(classes[classes != NO_CLASS]).tolist():
        yield index, float(np.median(sides[classes == index]))


def _of_mask(own: Annotations, classes: Sequence[str]) -> Iterator[tuple[int, float]]:
    """Twice the area over the outline is the width of a line, and about the radius of a disc."""
    mask = file_mask(own)
    for index in np.unique(own["run_classes"]).tolist():
        if index != NO_CLASS and not is_background(classes[index]):
            inside = np.pad(mask == index, 1)
            # Steps along a slanting outline are 4 / pi of its length.
            outline = sum(np.diff(inside, axis=axis).sum() for axis in (0, 1)) * math.pi / 4
            yield index, float(2 * inside.sum() / outline / math.sqrt(mask.size))
