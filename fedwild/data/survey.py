"""A check of a whole data set, without training: counts, problems and duplicates.

`fedwild inspect` exits with 0 whenever it could list the data. With `--json` it prints:

    {"format": 1, "task": "classification", "other_tasks": [], "classes": ["cat", "dog"],
     "domains": {"a": {"n": 40, "per_class": {"cat": 40, "dog": 0},
                       "splits": {"train": 30, "test": 10}}},
     "problems": [{"path": "a/cat/9.jpg", "problem": "truncated JPEG"}],
     "duplicates": [{"path": "a/test/cat/7.jpg", "copy_of": "a/train/cat/2.jpg",
                     "across": ["splits"]}],
     "ignored": 3, "warnings": ["'a' has no image of: dog. Each class keeps its index."]}

Duplicates have the same decoded pixels. `near_duplicates` lists the sets of near-duplicates, and
`grouping` counts, for each domain, the `images` and `groups` of each thing that groups it.

For annotated data, the annotations' faults are among the `problems`, `per_class` counts the images
that show a class, and each domain gains these keys:

| Data | Keys |
|---|---|
| Boxes | `objects_per_class`, `crowd_regions`, `difficult_objects`, `images_without_objects` |
| Masks | `pixel_shares`, `unlabelled_share` |
| Depth and other maps | `maps`, with each one's `min`, `max` and `known_share` |
| Joints | `joints_marked` |
| Identities | `people`, `people_with_one_image`, `cameras` |
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedwild.data import findings
from fedwild.data.annotations import MAP_CHANNELS, NO_CLASS, Annotations
from fedwild.data.cache import cache_root
from fedwild.data.classes import class_key, distinct_names, natural_order
from fedwild.data.domain import DomainImages, decode_domain, excess_damage
from fedwild.data.groups import NEAR_DUPLICATES
from fedwild.data.listing import Entry, Listing, Problem
from fedwild.data.near_duplicates import with_near_duplicates
from fedwild.data.options import DataOptions
from fedwild.data.raster import REMARKS
from fedwild.data.reader import Reader
from fedwild.data.splits import LEFT_OUT, shared_by_given_splits, split_domain
from fedwild.text import counted

Contents = dict[str, Any]


def contents_of(images: DomainImages, classes: Sequence[str]) -> Contents:
    """Return plain values for each kind of annotation that the domain has."""
    held = images.annotations(0) if len(images) and not images.labels_images else {}
    if images.holds_volumes:
        return _volumes(images, classes)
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
    if "value" in held:
        values = [float(each["value"][0]) for each in _annotations(images)]
        contents["maps"] = {"value": {"min": min(values), "max": max(values), "known_share": 1.0}}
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
    difficult = sum(int(each["difficult"].sum()) for each in _annotations(images))
    return {
        "objects_per_class": _by_name(images, _totals(images, iter(objects)), classes),
        "crowd_regions": sum(int(each["crowds"].sum()) for each in _annotations(images))
        - difficult,
        "difficult_objects": difficult,
        "images_without_objects": sum(not len(each) for each in objects),
    }


def _pixels(images: DomainImages, classes: Sequence[str]) -> Contents:
    totals = _totals(images, (each["pixel_classes"] for each in _annotations(images)))
    pixels = sum(each["pixel_classes"].size for each in _annotations(images))
    return {
        "pixel_shares": _by_name(images, (totals / pixels).round(6), classes),
        "unlabelled_share": round(1 - int(totals.sum()) / pixels, 6),
    }


def _volumes(images: DomainImages, classes: Sequence[str]) -> Contents:
    """Return each volume as its files have it, and each class's share of all voxels."""
    volumes, totals, voxels = [], np.zeros(len(images.classes) + 1), 0
    for entry, own in zip(images.entries, _annotations(images), strict=True):
        affine = own["stored_affine"].reshape(4, 4)
        volumes.append(
            {
                "path": entry.path,
                "shape": own["stored_shape"].tolist(),
                "spacing": np.linalg.norm(affine[:3, :3], axis=0).round(4).tolist(),
                "affine": affine.round(6).tolist(),
                "ranges": own["stored_ranges"].tolist(),
                "is_ct": own["is_ct"].tolist(),
            }
        )
        if "mask" in own:
            np.add.at(totals, own["mask_classes"], own["mask_counts"][: len(own["mask_classes"])])
            voxels += len(own["mask"])
    shares = {"voxel_shares": _by_name(images, (totals[:-1] / (voxels or 1)).round(6), classes)}
    volumes.sort(key=lambda each: str(each["path"]))
    return ({} if images.labels_images else shares) | {"volumes": volumes}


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


FORMAT = 1


class Duplicate(NamedTuple):
    """A file with the pixels of an earlier one, and what differs: domain, split or class."""

    path: str
    copy_of: str
    across: list[str]


@dataclass(frozen=True)
class Survey:
    """What was found. Duplicates and annotation faults are also among the problems."""

    classes: list[str]
    domains: list[DomainImages]
    problems: list[Problem]
    duplicates: list[Duplicate]
    ignored: list[str]
    warnings: list[str]
    contents: dict[str, Contents]
    """What each domain's annotations hold, by the domain's name."""

    def per_class(self, images: DomainImages) -> dict[str, int]:
        """Return the domain's count for every class of the data set."""
        counts = images.per_class()
        return {name: counts[class_key(name)] for name in self.classes}

    def to_json(self) -> dict[str, Any]:
        """Return what `fedwild inspect --json` prints of the data."""
        return {
            "format": FORMAT,
            "classes": self.classes,
            "domains": {
                d.name: {"n": len(d), "per_class": self.per_class(d), "splits": given_splits(d)}
                | self.contents[d.name]
                for d in self.domains
            },
            "problems": [problem._asdict() for problem in self.problems],
            "duplicates": [duplicate._asdict() for duplicate in self.duplicates],
            "grouping": {d.name: findings.grouping(d) for d in self.domains},
            "near_duplicates": [each for d in self.domains for each in _near_duplicates(d)],
            "ignored": len(self.ignored),
            "warnings": self.warnings,
        }


def survey(
    path: str | Path, options: DataOptions, reader: Reader, *, checks_size: bool = True
) -> Survey:
    """Decode everything, into the cache that training uses, and report on it.

    Turn `checks_size` off where a plan, and not `options`, will choose the image size.
    """
    listing = reader.list_as_set(path, options, cache_root())
    cache = cache_root()
    declared = [listing.domains[name] for name in sorted(listing.domains, key=natural_order)]
    domains = [
        with_near_duplicates(
            decode_domain(listing.files, d, options, cache, reader), options, cache
        )
        for d in declared
        if d.entries
    ]
    classes = distinct_names(name for images in domains for name in images.named_classes)
    duplicates = list(_duplicates(domains))
    problems = [*listing.problems, *_image_problems(domains), *listing.faults]
    problems += [Problem(*each) for each in listing.files.skipped.items()]
    problems += [fault for images in domains for fault in images.faults()]
    problems += _left_out(domains, options, duplicates)
    warnings = list(_warnings(listing, domains, classes, options, reader))
    if checks_size and (readable := [images for images in domains if len(images)]):
        warnings += findings.about_size(readable, options.image_size)
    return Survey(
        classes=classes,
        domains=domains,
        problems=[*problems, *map(_as_problem, duplicates)],
        duplicates=duplicates,
        ignored=listing.ignored,
        warnings=warnings,
        contents={images.name: contents_of(images, classes) for images in domains},
    )


def given_splits(images: DomainImages) -> dict[str, int]:
    """Return the size of each split that the data itself declares."""
    counts = Counter(entry.split for entry in images.entries)
    return {split: counts[split] for split in ("train", "val", "test") if counts[split]}


def _image_problems(domains: Sequence[DomainImages]) -> Iterator[Problem]:
    for images in domains:
        yield from images.damaged
    for images in domains:
        for path in images.paths_with("constant"):
            yield Problem(path, "constant image (one colour)")
        for path in images.paths_with("several_frames"):
            yield Problem(path, "several frames; only the first is read")


def _near_duplicates(images: DomainImages) -> list[list[str]]:
    sets: dict[str, list[str]] = {}
    for entry in (each for each in images.entries if each.grouped_by == NEAR_DUPLICATES):
        sets.setdefault(entry.group, []).append(entry.path)
    return sorted(map(sorted, sets.values()))


def _left_out(
    domains: Sequence[DomainImages], options: DataOptions, duplicates: Sequence[Duplicate]
) -> Iterator[Problem]:
    named = {path for each in duplicates for path in (each.path, each.copy_of)}
    for images in filter(len, domains):
        indices = np.flatnonzero(split_domain(images, options).splits == LEFT_OUT)
        for path in sorted({images.entries[index].path for index in indices} - named):
            yield Problem(path, "left out, as a copy of it or its group is in a later split")


def _duplicates(domains: Sequence[DomainImages]) -> Iterator[Duplicate]:
    digests, counts = np.unique(np.concatenate([d.digests for d in domains]), return_counts=True)
    copies: dict[int, list[tuple[str, Entry]]] = {}
    for images in domains:
        for index in np.flatnonzero(np.isin(images.digests, digests[counts > 1])):
            found = copies.setdefault(int(images.digests[index]), [])
            found.append((images.name, images.entries[index]))
    for (home, original), *others in sorted(copies.values(), key=lambda same: same[0][1].path):
        for domain, entry in others:
            differs = {
                "domains": domain != home,
                "splits": len({entry.split, original.split} - {None}) > 1,
                "classes": class_key(entry.label) != class_key(original.label),
            }
            yield Duplicate(entry.path, original.path, [key for key in differs if differs[key]])


def _as_problem(duplicate: Duplicate) -> Problem:
    across = f", across {' and '.join(duplicate.across)}" if duplicate.across else ""
    return Problem(duplicate.path, f"duplicate of {duplicate.copy_of}{across}")


def _warnings(
    listing: Listing,
    domains: Sequence[DomainImages],
    classes: Sequence[str],
    options: DataOptions,
    reader: Reader,
) -> Iterator[str]:
    yield from findings.about_layout(listing)
    for images in domains:
        if reason := excess_damage(images, options) or shared_by_given_splits(images, options):
            yield f"Training would stop: {reason}"
        for remark, how in REMARKS.items():
            if paths := images.paths_with(remark):
                yield f"'{images.name}' has {counted(len(paths), 'image')} {how}."
        if len(images):
            yield from findings.about_classes(images, classes)
            yield from findings.about_leaks(split_domain(images, options))
    yield from findings.about_numbers(classes)
    if len(classes) < reader.least_classes:
        needed = "two classes or more" if reader.least_classes > 1 else "a class"
        yield f"Training would stop: it needs {needed}.{reader.without_classes}"
