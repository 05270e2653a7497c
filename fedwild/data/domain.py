"""One domain, decoded: its readable images in an order that file names do not affect."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotations import Annotations
from fedwild.data.cache import PRESENT, CachedImages, cached_images
from fedwild.data.classes import class_key, distinct_names, means_no_label
from fedwild.data.files import MISSING, Files
from fedwild.data.listing import Domain, Entry, Problem, some_of
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.errors import InputError

Indices = NDArray[np.int64]
_ALL = slice(None)


@dataclass(frozen=True)
class DomainImages:
    """Parallel sequences with an item for each readable image, ordered by content."""

    name: str
    classes: list[str]
    entries: list[Entry]
    labels: Indices
    """Each image's class. If classes are in annotations, its rarest one, for partitions."""
    digests: NDArray[np.uint64]
    rows: Indices
    cache: CachedImages
    damaged: list[Problem]
    labels_images: bool = True

    def __len__(self) -> int:
        return len(self.entries)

    def pixels(self, indices: Indices) -> NDArray[np.uint8]:
        """Return a new array of these images."""
        return self.cache.pixels[self.rows[indices]]

    @property
    def named_classes(self) -> list[str]:
        """The classes, without the name under which unlabelled images are filed."""
        return [n for n in self.classes if not (self.labels_images and means_no_label(n))]

    def has_label(self) -> NDArray[np.bool_]:
        """Say which images are not filed as unlabelled."""
        named = set(self.named_classes)
        return ~np.isin(self.labels, [i for i, n in enumerate(self.classes) if n not in named])

    def annotations(self, index: int) -> Annotations:
        """Return one image's annotations, which index this domain's classes."""
        return self.cache.annotations(int(self.rows[index]))

    def per_class(self, indices: Indices | slice = _ALL) -> Counter[str]:
        """Return how many of these images show each class, under its matching key."""
        shown = self.labels[indices]
        if not self.labels_images:
            shown = np.concatenate([shown[:0], *_classes_shown(self.cache, self.rows[indices])])
        counts = np.bincount(shown, minlength=len(self.classes)).tolist()
        return Counter(dict(zip(map(class_key, self.classes), counts, strict=True)))

    def faults(self) -> list[Problem]:
        """Return what decoding found wrong with the annotations of the images that are kept."""
        return sorted(
            Problem(entry.path, fault)
            for entry, row in zip(self.entries, self.rows.tolist(), strict=True)
            for fault in self.cache.faults.get(row, ())
        )

    def paths_with(self, fact: Literal["constant", "several_frames"]) -> list[str]:
        """Return the paths of the images of which this is true."""
        found = np.flatnonzero(self.cache.facts[fact][self.rows])
        return sorted(self.entries[index].path for index in found)


def decode_domain(
    files: Files,
    domain: Domain,
    options: DataOptions,
    cache_dir: Path,
    reader: Reader,
) -> DomainImages:
    """Decode a domain that has entries, or map it from the cache."""
    entries, classes = domain.entries, distinct_names(domain.classes)
    cache = cached_images(files, domain.name, entries, classes, reader, options, cache_dir)
    labels = _given_labels(domain, classes) if reader.labels_images else _rarest_classes(cache)
    rows = np.lexsort((cache.facts["annotations_digest"], labels, cache.facts["digest"]))
    rows = rows[~np.isin(rows, list(cache.problems))]
    return DomainImages(
        name=domain.name,
        classes=classes,
        entries=[entries[row] for row in rows.tolist()],
        labels=labels[rows],
        digests=cache.facts["digest"][rows],
        rows=rows,
        cache=cache,
        damaged=[Problem(entries[row].path, why) for row, why in cache.problems.items()],
        labels_images=reader.labels_images,
    )


def _given_labels(domain: Domain, classes: list[str]) -> Indices:
    index_of_key = {class_key(name): index for index, name in enumerate(classes)}
    index_of = {name: index_of_key[class_key(name)] for name in domain.classes}
    return np.array([index_of[entry.label] for entry in domain.entries], np.int64)


def _rarest_classes(cache: CachedImages) -> Indices:
    shown = _classes_shown(cache, np.arange(len(cache.facts)))
    counts = np.bincount(np.concatenate(shown))
    return np.array([own[counts[own].argmin()] if len(own) else 0 for own in shown], np.int64)


def _classes_shown(cache: CachedImages, rows: Indices) -> list[Indices]:
    return [np.asarray(cache.ragged[row].get(PRESENT, ()), np.int64) for row in rows.tolist()]


def excess_damage(images: DomainImages, options: DataOptions) -> str | None:
    """Return why the domain is too damaged to use, if it is."""
    damaged, total = len(images.damaged), len(images) + len(images.damaged)
    if len(images) and damaged / total <= options.max_damaged:
        return None
    remedy = f"Repair or remove them, or raise data.max_damaged from {options.max_damaged:g}."
    if all(problem == MISSING for _, problem in images.damaged) and not len(images):
        remedy = "Write the manifest's paths relative to its own folder."
    elif not len(images):
        remedy = "Repair or remove them."
    return (
        f"{damaged:,} of {total:,} images in '{images.name}' cannot be read: "
        f"{name_problems(images.damaged)}. {remedy}"
    )


def usable_domain(
    files: Files,
    domain: Domain,
    options: DataOptions,
    cache_dir: Path,
    reader: Reader,
) -> DomainImages:
    """Decode a domain, and refuse it if too much of it is damaged."""
    images = decode_domain(files, domain, options, cache_dir, reader)
    if reason := excess_damage(images, options):
        raise InputError(f"{reason} `fedwild inspect` lists them all.")
    return images


def name_problems(problems: list[Problem]) -> str:
    """Return the first few problems for a message."""
    return some_of(f"{path} ({problem})" for path, problem in problems)
