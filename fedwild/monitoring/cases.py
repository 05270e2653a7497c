"""Images as a monitor needs them: known by their content, and labelled or not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotations import Annotations, relabelled, stacked
from fedwild.data.cache import short_hash
from fedwild.data.classes import class_key
from fedwild.data.domain import DomainImages, Indices, Portion, Site
from fedwild.data.splits import SPLITS

Keys = NDArray[np.uint64]
UNLABELLED = -1
CASE = np.dtype(
    [("image", "<u8"), ("group", "<u8"), ("label", "<i8"), ("source", "<i8"), ("row", "<i8")]
)


@dataclass(frozen=True)
class Cases:
    """Some images, in the order in which they are to fill windows. They are `Examples`."""

    table: NDArray[np.void]
    sources: Sequence[DomainImages] = ()
    classes: Sequence[str] = ()

    @classmethod
    def of(cls, portions: Sequence[Portion], classes: Sequence[str]) -> Self:
        """Return the portions' images, shuffled. Those of other classes are unlabelled."""
        tables = [_table(portion, source, classes) for source, portion in enumerate(portions)]
        table = np.concatenate([np.empty(0, CASE), *tables])
        return cls(table, [portion.images for portion in portions], classes).shuffled()

    @property
    def images(self) -> Keys:
        """Digests of the pixels, so that a renamed or copied file is the same image."""
        return self.table["image"]

    @property
    def groups(self) -> Keys:
        """Each image's group, such as a patient. An image without one is its own."""
        return self.table["group"]

    @property
    def labels(self) -> Indices:
        """Each image's index in the model's classes, 0 for boxes or a mask, or UNLABELLED."""
        return self.table["label"].copy()

    @property
    def labellings(self) -> Keys:
        """Keys that are equal for the same image under the same label."""
        return self.images + self.labels.astype(np.uint64)

    def __len__(self) -> int:
        return len(self.table)

    def annotations(self, indices: NDArray[np.int64]) -> Annotations:
        """Return these images' boxes or masks, if all have some, or a volume's arrays."""
        rows = []
        for _, _, label, source, row in self.table[indices].tolist():
            images = self.sources[source]
            if (images.labels_images or label == UNLABELLED) and not images.holds_volumes:
                return {}
            rows.append(relabelled(images.annotations(row), _new_indices(images, self.classes)))
        return stacked(rows)

    def __getitem__(self, rows: slice | Indices | NDArray[np.bool_]) -> Self:
        return replace(self, table=self.table[rows])

    def labelled(self) -> Self:
        """Return those that have a label."""
        return self[self.labels != UNLABELLED]

    def independent(self) -> Self:
        """Return one image of each group, and one copy of each image."""
        return self[self.are_independent()]

    def shuffled(self) -> Self:
        """Return them in an order that has nothing to do with their names, classes or times."""
        return self[np.lexsort((-self.labels, self.images))]

    def are_independent(self) -> NDArray[np.bool_]:
        """Say which are the first copy of their image, and the first image of their group."""
        return _are_first(self.images) & _are_first(self.groups)

    def pixels(self, indices: Indices) -> NDArray[np.uint8]:
        """Return a new array of RGB images, shaped (count, size, size, 3)."""
        chosen = self.table[indices]
        batch = np.empty((len(chosen), *self.sources[0].cache.pixels.shape[1:]), np.uint8)
        for source, images in enumerate(self.sources):
            here = chosen["source"] == source
            batch[here] = images.pixels(chosen["row"][here])
        return batch


def portions_of(sites: Sequence[Site], splits: Sequence[str] = SPLITS) -> list[Portion]:
    """Return what the sites hold in these splits."""
    return [
        portion
        for site in sites
        for split, portions in site.portions.items()
        if split in splits
        for portion in portions
    ]


def whole_sources(sites: Sequence[Site]) -> list[Portion]:
    """Return all of the data that the sites' images were taken from, used or not."""
    sources = {id(images): images for images, _ in portions_of(sites)}
    return [Portion(images, np.arange(len(images))) for images in sources.values()]


def _are_first(keys: Keys) -> NDArray[np.bool_]:
    is_first = np.zeros(len(keys), bool)
    is_first[np.unique(keys, return_index=True)[1]] = True
    return is_first


def _new_indices(images: DomainImages, classes: Sequence[str]) -> Indices:
    index_of = {class_key(name): index for index, name in enumerate(classes)}
    return np.array(
        [index_of.get(class_key(name), UNLABELLED) for name in images.classes], np.int64
    )


def _table(portion: Portion, source: int, classes: Sequence[str]) -> NDArray[np.void]:
    images, rows = portion
    if images.labels_images:
        labels = _new_indices(images, classes)[images.labels[rows]]
    else:
        labels = np.where(images.has_label()[rows], 0, UNLABELLED)
    table = np.zeros(len(rows), CASE)
    table["image"] = table["group"] = images.digests[rows]
    table["label"], table["source"], table["row"] = labels, source, rows
    for position, row in enumerate(rows.tolist()):
        if group := images.entries[row].group:
            table["group"][position] = short_hash("group", group)
    return table
