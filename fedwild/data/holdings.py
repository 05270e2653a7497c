"""What one site holds: views of the cached images, which load only the batch that is asked for."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotations import NO_CLASS, Annotations, relabelled, stacked
from fedwild.data.classes import class_key
from fedwild.data.contract import Examples, Split
from fedwild.data.domain import DomainImages, Indices
from fedwild.data.splits import scored_indices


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
        """Return a new array of RGB images, shaped (count, size, size, 3)."""
        sources, within = self._sources[indices], self._indices[indices]
        if len(self._domains) == 1:
            return self._domains[0].pixels(within)
        batch = np.empty((len(within), self._size, self._size, 3), np.uint8)
        for source, images in enumerate(self._domains):
            batch[sources == source] = images.pixels(within[sources == source])
        return batch

    def sizes(self, indices: Indices) -> NDArray[np.int64]:
        """Return the width and height of each of these images before it was resized."""
        domains = (self._domains[source] for source in self._sources[indices])
        places = zip(domains, self._indices[indices], strict=True)
        facts = [images.cache.facts[images.rows[index]] for images, index in places]
        return np.array([(each["width"], each["height"]) for each in facts], np.int64)

    def annotations(self, indices: Indices) -> Annotations:
        """Return new arrays of these images' boxes, masks and the like, a row for each image."""
        if all(images.labels_images for images in self._domains):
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

    def count(self, split: Split) -> int:
        """Return how many readable images the split holds, whatever their class."""
        return sum(len(portion.indices) for portion in self.portions.get(split, ()))

    def per_class(self) -> Counter[str]:
        """Return how many of the site's images show each class, by its `class_key`."""
        portions = (each for split in self.portions.values() for each in split)
        return sum((images.per_class(indices) for images, indices in portions), Counter())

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
        """Return a new array of RGB images, shaped (count, size, size, 3)."""
        return self.source.pixels(self.rows[indices])

    def annotations(self, indices: NDArray[np.int64]) -> Annotations:
        """Return new arrays of these images' annotations."""
        return self.source.annotations(self.rows[indices])


def first(examples: Examples, count: int) -> Selected:
    """Return at most so many of the examples, under their own labels."""
    return Selected(examples, np.arange(len(examples))[:count], examples.labels[:count])
