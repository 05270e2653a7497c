"""What a domain's annotations hold, in the numbers that `fedwild inspect` gives."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotations import MAP_CHANNELS, NO_CLASS, Annotations
from fedwild.data.classes import class_key
from fedwild.data.domain import DomainImages

Contents = dict[str, Any]


def contents_of(images: DomainImages, classes: Sequence[str]) -> Contents:
    """Return plain values for each kind of annotation that the domain has."""
    held = images.annotations(0) if len(images) and not images.labels_images else {}
    contents: Contents = {}
    if "boxes" in held:
        contents |= _objects(images, classes)
    if "pixel_classes" in held:
        contents |= _pixels(images, classes)
    if "joints" in held:
        marked = _totals(images, (each["joint_classes"] for each in _annotations(images)))
        contents["joints_marked"] = _by_name(images, marked, classes)
    if "identity" in held:
        contents |= _people(images)
    if maps := [name for name in MAP_CHANNELS if name in held]:
        contents["maps"] = {name: _values(images, name) for name in maps}
    return contents


def _annotations(images: DomainImages) -> Iterator[Annotations]:
    return map(images.annotations, range(len(images)))


def _totals(images: DomainImages, indices: Iterator[NDArray[Any]]) -> NDArray[np.int64]:
    totals = np.zeros(len(images.classes), np.int64)
    for each in indices:
        totals += np.bincount(each[each != NO_CLASS], minlength=len(totals))
    return totals


def _by_name(images: DomainImages, values: NDArray[Any], classes: Sequence[str]) -> Contents:
    own = dict(zip(map(class_key, images.classes), values.tolist(), strict=True))
    return {name: own.get(class_key(name), 0) for name in classes}


def _objects(images: DomainImages, classes: Sequence[str]) -> Contents:
    objects = [each["box_classes"][~each["crowds"]] for each in _annotations(images)]
    return {
        "objects_per_class": _by_name(images, _totals(images, iter(objects)), classes),
        "crowd_regions": sum(int(each["crowds"].sum()) for each in _annotations(images)),
        "images_without_objects": sum(not len(each) for each in objects),
    }


def _pixels(images: DomainImages, classes: Sequence[str]) -> Contents:
    totals = _totals(images, (each["pixel_classes"] for each in _annotations(images)))
    pixels = len(images) * images.annotations(0)["pixel_classes"].size
    return {
        "pixel_shares": _by_name(images, (totals / pixels).round(6), classes),
        "unlabelled_share": round(1 - int(totals.sum()) / pixels, 6),
    }


def _people(images: DomainImages) -> Contents:
    people, cameras = np.array([each["identity"] for each in _annotations(images)]).T.tolist()
    counts = Counter(people).values()
    return {
        "people": len(counts),
        "people_with_one_image": sum(count == 1 for count in counts),
        "cameras": len(set(cameras) - {0}),
    }


def _values(images: DomainImages, name: str) -> Contents:
    """Return a map's least and greatest value, and the share of pixels that have one."""
    ends, shares = [], []
    for annotations in _annotations(images):
        values = annotations[name].astype(np.float32)
        known = values[np.isfinite(values)]
        ends += [float(known.min()), float(known.max())] if known.size else []
        shares.append(known.size / values.size)
    return {
        "min": min(ends, default=None),
        "max": max(ends, default=None),
        "known_share": round(float(np.mean(shares)), 6),
    }
