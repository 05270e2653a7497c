"""Which split each image of a domain falls in. The answer depends on the images, not on a seed."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from fedwild.data.cache import short_hash
from fedwild.data.contract import Split
from fedwild.data.domain import DomainImages, Indices
from fedwild.data.options import DataOptions

# In rising order of precedence: a unit that was given two splits stays in the later one.
SPLITS: tuple[Split, ...] = ("train", "calibration", "val", "test")
TRAIN, CALIBRATION, VAL, TEST = range(4)
LEFT_OUT = -1
_NOT_GIVEN = -1


@dataclass(frozen=True)
class Carved:
    """For each image: its split (an index in SPLITS, or LEFT_OUT) and its unit.

    A unit is the images that must stay together, because they share a group or their pixels.
    It is numbered by its first image.
    """

    images: DomainImages
    splits: Indices
    units: Indices


def carve(images: DomainImages, options: DataOptions, shared: Collection[str] = ()) -> Carved:
    """Respect the given splits, and carve the missing ones from the training images.

    `shared` names the groups that other domains have too. Their names alone decide their split,
    so that every domain decides alike.
    """
    units = find_units(images)
    given = np.array([SPLITS.index(e.split) if e.split else _NOT_GIVEN for e in images.entries])
    of_unit = np.full(len(images), TRAIN)
    np.maximum.at(of_unit, units, given)
    leaking = (given != _NOT_GIVEN) & (given != of_unit[units])
    shares = _shares_to_carve(set(given.tolist()), options)
    free = of_unit == TRAIN
    for unit, entry in zip(units.tolist(), images.entries, strict=True):
        if entry.group in shared and free[unit]:
            of_unit[unit], free[unit] = _split_by_name(entry.group, shares), False
    sizes = np.bincount(units, minlength=len(images))
    candidates = np.flatnonzero(free & (sizes > 0))
    for unit, split in _take_shares(_strata(images, candidates), sizes.tolist(), shares):
        of_unit[unit] = split
    return Carved(images, np.where(leaking, LEFT_OUT, of_unit[units]), units)


def scored_indices(images: DomainImages) -> Indices:
    """Return the images that a domain is scored on: its test split if it has one, else all."""
    is_test = np.array([entry.split == "test" for entry in images.entries])
    return np.flatnonzero(is_test) if is_test.any() else np.arange(len(images))


def find_units(images: DomainImages) -> Indices:
    """Join images that share pixels or a group, directly or through other images."""
    parents = list(range(len(images)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first: dict[Hashable, int] = {}
    for index, digest in enumerate(images.digests.tolist()):
        for tie in (digest, images.entries[index].group or digest):
            if (other := first.setdefault(tie, index)) != index:
                low, high = sorted((root(other), root(index)))
                parents[high] = low
    return np.array([root(index) for index in range(len(images))], np.int64)


def _shares_to_carve(given: set[int], options: DataOptions) -> dict[int, float]:
    shares = {
        TEST: options.test_share,
        VAL: options.val_share,
        CALIBRATION: options.calibration_share,
    }
    return {split: share for split, share in shares.items() if share and split not in given}


def _split_by_name(group: str, shares: dict[int, float]) -> int:
    position = short_hash(group) / 2**64
    for split, share in shares.items():
        if (position := position - share) < 0:
            return split
    return TRAIN


def _strata(images: DomainImages, units: Indices) -> list[list[int]]:
    strata: dict[tuple[str, int], list[int]] = {}
    for unit, label in zip(units.tolist(), images.labels[units].tolist(), strict=True):
        strata.setdefault((images.entries[unit].site, label), []).append(unit)
    return [strata[key] for key in sorted(strata)]


def _take_shares(
    strata: Iterable[list[int]], sizes: list[int], shares: dict[int, float]
) -> Iterator[tuple[int, int]]:
    """Yield (unit, split) for the units that leave training. Each stratum keeps at least one."""
    # What rounding leaves over passes to the next stratum, so that many small classes still
    # fill a split. It is bounded, so that no class pays for all the others.
    owed = dict.fromkeys(shares, 0.0)
    for stratum in strata:
        unit_sizes = [sizes[unit] for unit in stratum]
        for split, share in shares.items():
            owed[split] = min(owed[split], max(unit_sizes)) + share * sum(unit_sizes)
            while len(stratum) > 1 and owed[split] >= sizes[stratum[-1]] / 2:
                owed[split] -= sizes[stratum[-1]]
                yield stratum.pop(), split
