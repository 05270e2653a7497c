"""A domain's decoded images, and the views of them that a site holds, read a batch at a time."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotations import NO_CLASS, Annotations, relabelled, stacked
from fedwild.data.cache import PRESENT, CachedImages, cached_images, short_hash
from fedwild.data.classes import UNLABELLED, class_key, distinct_names, means_no_label
from fedwild.data.contract import Examples, Split
from fedwild.data.files import MISSING, Files
from fedwild.data.groups import title_key, with_groups
from fedwild.data.listing import Domain, Entry, Problem, some_of
from fedwild.data.options import DataOptions
from fedwild.data.raster import Remark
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
    attributes: tuple[str, ...] = ()
    """The titles of the entries' `attributes`."""

    def __len__(self) -> int:
        return len(self.entries)

    def pixels(self, indices: Indices) -> NDArray[np.uint8]:
        """Return a new array of these images."""
        return self.cache.pixels_of(self.rows[indices])

    @property
    def holds_volumes(self) -> bool:
        """Whether each example is a volume, of which its pixels are one slice."""
        return "voxels" in self.cache.ragged

    @property
    def named_classes(self) -> list[str]:
        """The classes, without the name under which unlabelled images are filed."""
        return [n for n in self.classes if not (self.labels_images and means_no_label(n))]

    def named_by_value(self, names: Mapping[str, str], known: Sequence[str]) -> Self:
        """Return them with a model's names for the classes that have only a value in masks."""
        # A reader calls white '1'.
        names = {"1": names["255"], **names} if "255" in names else names
        keys = set(map(class_key, known))
        own = [each if class_key(each) in keys else names.get(each, each) for each in self.classes]
        return replace(self, classes=own) if len(set(own)) == len(own) else self

    def has_label(self) -> NDArray[np.bool_]:
        """Say which images are not filed as unlabelled."""
        if not self.labels_images:
            return np.array([entry.label != UNLABELLED for entry in self.entries], bool)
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

    def paths_with(self, fact: Literal["constant", "several_frames"] | Remark) -> list[str]:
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
    kept = [entries[row] for row in rows.tolist()]
    return DomainImages(
        name=domain.name,
        classes=classes,
        entries=with_groups(domain.name, kept, cache.facts[["patient", "study"]][rows], options),
        labels=labels[rows],
        digests=cache.facts["digest"][rows],
        rows=rows,
        cache=cache,
        damaged=[Problem(entries[row].path, why) for row, why in cache.problems.items()],
        labels_images=reader.labels_images,
        attributes=domain.attributes,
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


def scored_indices(images: DomainImages) -> Indices:
    """Return the images that a domain is scored on: its test split if it has one, else all."""
    is_test = np.array([entry.split == "test" for entry in images.entries])
    return np.flatnonzero(images.has_label() & (is_test | ~is_test.any()))


class Portion(NamedTuple):
    """Some images of one domain."""

    images: DomainImages
    indices: Indices


class CachedExamples:
    """The images of these portions, labelled by `classes`.

    An image of another class is left out. An object or a pixel of another class has NO_CLASS.
    With `classes` None, no label is read and no image is left out.
    """

    def __init__(
        self, portions: Sequence[Portion], classes: Sequence[str] | None, size: int
    ) -> None:
        index_of = {class_key(name): index for index, name in enumerate(classes or ())}
        self._domains = [portion.images for portion in portions]
        self._size = size
        self._new_indices = [
            np.array([index_of.get(class_key(name), NO_CLASS) for name in each.classes], np.int64)
            for each in self._domains
        ]
        table, end = np.zeros((3, sum(len(each.indices) for each in portions)), np.int64), 0
        for source, (images, indices) in enumerate(portions):
            own = table[:, end : (end := end + len(indices))]
            own[0], own[1] = source, indices
            if images.labels_images and classes is not None:
                own[2] = self._new_indices[source][images.labels[indices]]
        self._sources, self._indices, labels = np.ascontiguousarray(table[:, table[2] != NO_CLASS])
        self.labels: Indices = labels

    def __len__(self) -> int:
        return len(self.labels)

    def pixels(self, indices: Indices) -> NDArray[np.uint8]:
        """Return a new array of these examples, as the run's `InputSpec` says."""
        sources, within = self._sources[indices], self._indices[indices]
        if len(self._domains) == 1:
            return self._domains[0].pixels(within)
        if not self._domains:
            return np.empty((0, self._size, self._size, 3), np.uint8)
        like = self._domains[0].cache.pixels
        batch = np.empty_like(like, shape=(len(within), *like.shape[1:]))
        for source, images in enumerate(self._domains):
            batch[sources == source] = images.pixels(within[sources == source])
        return batch

    def entries(self) -> list[Entry]:
        """Return what the source says of each image."""
        return [own.entries[index] for own, index in self._places()]

    def units(self) -> NDArray[np.uint64]:
        """Return a hash for each image, which a patient's or another group's images share."""
        keys = (
            own.entries[index].group or int(own.digests[index]) for own, index in self._places()
        )
        return np.fromiter((short_hash("fold", key) for key in keys), np.uint64)

    def column(self, title: str) -> list[str]:
        """Return each image's cell in a column of its table, or '' if that has no such column."""

        def cell(own: DomainImages, index: int) -> str:
            keys, cells = [*map(title_key, own.attributes)], own.entries[index].attributes
            return (
                cells[keys.index(title_key(title))]
                if title and title_key(title) in keys and cells
                else ""
            )

        return [cell(own, index) for own, index in self._places()]

    def _places(self) -> Iterator[tuple[DomainImages, int]]:
        places = zip(self._sources.tolist(), self._indices.tolist(), strict=True)
        return ((self._domains[source], index) for source, index in places)

    def sizes(self, indices: Indices) -> NDArray[np.int64]:
        """Return the width and height of each of these images before it was resized."""
        domains = (self._domains[source] for source in self._sources[indices])
        places = zip(domains, self._indices[indices], strict=True)
        facts = [images.cache.facts[images.rows[index]] for images, index in places]
        return np.array([(each["width"], each["height"]) for each in facts], np.int64)

    def annotations(self, indices: Indices) -> Annotations:
        """Return new arrays of these images' boxes, masks and the like, a row for each image."""
        if all(images.labels_images and not images.holds_volumes for images in self._domains):
            return {}
        places = zip(self._sources[indices].tolist(), self._indices[indices].tolist(), strict=True)
        return stacked(
            [
                relabelled(self._domains[source].annotations(index), self._new_indices[source])
                for source, index in places
            ]
        )


@dataclass(frozen=True, eq=False)
class Site:
    """A `SiteData`, with warnings that name files and so must stay where the files are."""

    name: str
    domain: str
    held_out: bool
    classes: Sequence[str]
    image_size: int
    portions: Mapping[Split, Sequence[Portion]] = field(repr=False)
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes when the images, their labels or their splits change."""
        digest = hashlib.sha256(ascii([class_key(name) for name in self.classes]).encode())
        for split in self.portions:
            digest.update(f"{split}:{self.count(split)}".encode())
            digest.update(self.examples(split, self.classes).labels.tobytes())
            for images, indices in self.portions.get(split, ()):
                digest.update(images.digests[indices].tobytes())
                marks = images.cache.facts["annotations_digest"][images.rows[indices]]
                digest.update(marks[marks > 0].tobytes())
        return digest.hexdigest()

    @property
    def all_portions(self) -> list[Portion]:
        """Those of every split."""
        return [each for split in self.portions.values() for each in split]

    def count(self, split: Split) -> int:
        """Return how many readable images the split holds, whatever their class."""
        return sum(len(portion.indices) for portion in self.portions.get(split, ()))

    def median_side(self) -> int:
        """Return the longer side of the median image, as its file has it, to half an octave."""
        facts = [images.cache.facts[images.rows[indices]] for images, indices in self.all_portions]
        sides = np.concatenate([np.maximum(each["width"], each["height"]) for each in facts])
        return round(2 ** (round(2 * np.log2(max(1, np.median(sides)))) / 2))

    def per_class(self) -> Counter[str]:
        """Return how many of the site's images show each class, by its `class_key`."""
        return sum((images.per_class(indices) for images, indices in self.all_portions), Counter())

    def examples(self, split: Split, classes: Sequence[str]) -> CachedExamples:
        """Return the split's images of these classes, matched by name."""
        return CachedExamples(self.portions.get(split, ()), classes, self.image_size)

    def without_labels(self) -> CachedExamples:
        """Return the training images and the unlabelled ones, all as if of class 0."""
        portions = [*self.portions.get("train", ()), *self.portions.get("unlabelled", ())]
        return CachedExamples(portions, None, self.image_size)


def held_out_site(name: str, domain: str, images: DomainImages, image_size: int) -> Site:
    """Return a site that is only scored."""
    test = [Portion(images, scored_indices(images))]
    return Site(name, domain, True, images.named_classes, image_size, {"test": test})


@dataclass(frozen=True)
class Selected:
    """They are `Examples`."""

    source: Examples
    rows: NDArray[np.int64]
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.rows)

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[np.uint8]:
        """Return a new array of these examples, as the run's `InputSpec` says."""
        return self.source.pixels(self.rows[indices])

    def annotations(self, indices: NDArray[np.int64]) -> Annotations:
        """Return new arrays of these images' annotations."""
        return self.source.annotations(self.rows[indices])


def first(examples: Examples, count: int) -> Selected:
    """Return at most so many of the examples, under their own labels."""
    return Selected(examples, np.arange(len(examples))[:count], examples.labels[:count])
