"""One domain, decoded: its readable images in an order that file names do not affect."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedwild.data.cache import CachedImages, cached_images
from fedwild.data.classes import class_key, distinct_names
from fedwild.data.files import MISSING, Files
from fedwild.data.listing import Domain, Entry, Problem, some_of
from fedwild.data.options import DataOptions
from fedwild.errors import InputError

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class DomainImages:
    """Parallel sequences with an item for each readable image, ordered by content."""

    name: str
    classes: list[str]
    entries: list[Entry]
    labels: Indices
    digests: NDArray[np.uint64]
    rows: Indices
    cache: CachedImages
    damaged: list[Problem]

    def __len__(self) -> int:
        return len(self.entries)

    def pixels(self, indices: Indices) -> NDArray[np.uint8]:
        """Return a new array of these images."""
        return self.cache.pixels[self.rows[indices]]

    def per_class(self) -> Counter[str]:
        """Return the number of images under each class's matching key."""
        counts = np.bincount(self.labels, minlength=len(self.classes)).tolist()
        return Counter(dict(zip(map(class_key, self.classes), counts, strict=True)))

    def paths_with(self, fact: Literal["constant", "several_frames"]) -> list[str]:
        """Return the paths of the images of which this is true."""
        found = np.flatnonzero(self.cache.facts[fact][self.rows])
        return sorted(self.entries[index].path for index in found)


def decode_domain(
    files: Files, domain: Domain, options: DataOptions, cache_dir: Path
) -> DomainImages:
    """Decode a domain that has entries, or map it from the cache."""
    entries = domain.entries
    cache = cached_images(files, domain.name, [e.path for e in entries], options, cache_dir)
    classes = distinct_names(domain.classes)
    index_of_key = {class_key(name): index for index, name in enumerate(classes)}
    index_of = {name: index_of_key[class_key(name)] for name in domain.classes}
    labels = np.array([index_of[entry.label] for entry in entries], np.int64)
    rows = np.lexsort((labels, cache.facts["digest"]))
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
    )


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
    files: Files, domain: Domain, options: DataOptions, cache_dir: Path
) -> DomainImages:
    """Decode a domain, and refuse it if too much of it is damaged."""
    images = decode_domain(files, domain, options, cache_dir)
    if reason := excess_damage(images, options):
        raise InputError(f"{reason} `fedwild inspect` lists them all.")
    return images


def name_problems(problems: list[Problem]) -> str:
    """Return the first few problems for a message."""
    return some_of(f"{path} ({problem})" for path, problem in problems)
