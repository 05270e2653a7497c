"""The counts by which a site describes its data to a consortium, before anything is trained."""

from collections.abc import Sequence
from typing import get_args

import numpy as np

from fedwild.data.classes import class_key
from fedwild.data.contract import Split
from fedwild.data.domain import Site
from fedwild.data.groups import NEAR_DUPLICATES

SPLITS: tuple[Split, ...] = get_args(Split)
PROBLEMS = {
    "damaged": "damaged files",
    "blank": "images of one colour",
    "near_duplicates": "near-duplicates",
    "annotation_faults": "faults in annotations",
}
COUNTS = (*SPLITS, "groups", *PROBLEMS)


def outline(site: Site) -> dict[str, int]:
    """Return each of `COUNTS`, for a site that holds all the images of its domain."""
    portions = site.all_portions
    domains = {id(each.images): each.images for each in portions}.values()
    entries = [images.entries[at] for images, indices in portions for at in indices]
    return {split: site.count(split) for split in SPLITS} | {
        "groups": len({entry.group or entry.path for entry in entries}),
        "damaged": sum(len(images.damaged) for images in domains),
        "blank": sum(len(images.paths_with("constant")) for images in domains),
        "near_duplicates": sum(entry.grouped_by == NEAR_DUPLICATES for entry in entries),
        "annotation_faults": sum(len(images.faults()) for images in domains),
    }


def class_sizes(site: Site, classes: Sequence[str], least: int) -> np.ndarray:
    """Return how many images show each class. A count under `least` is 0, as if there were none."""
    shown = site.per_class()
    sizes = np.array([shown[class_key(name)] for name in classes], np.float64)
    return np.where(sizes >= least, sizes, 0)
