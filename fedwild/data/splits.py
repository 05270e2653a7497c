"""Which split each image of a domain falls in. The answer depends on the images, not on a seed."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from fedwild.data.cache import short_hash
from fedwild.data.classes import class_key
from fedwild.data.contract import Split
from fedwild.data.domain import DomainImages, Indices
from fedwild.data.listing import Domain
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


def carve(
    images: DomainImages, options: DataOptions, settled: Mapping[str, int] | None = None
) -> Carved:
    """Respect the given splits, and carve the missing ones from the training images.

    `settled` gives the split of each group that other domains have too.
    """
    units = _find_units(images)
    given = np.array([SPLITS.index(e.split) if e.split else _NOT_GIVEN for e in images.entries])
    of_unit = np.full(len(images), TRAIN)
    np.maximum.at(of_unit, units, given)
    leaking = (given != _NOT_GIVEN) & (given != of_unit[units])
    shares = _shares_to_carve(set(given.tolist()), options)
    free = of_unit == TRAIN
    for unit, entry in zip(units.tolist(), images.entries, strict=True):
        if settled and entry.group in settled:
            of_unit[unit], free[unit] = max(of_unit[unit], settled[entry.group]), False
    sizes = np.bincount(units, minlength=len(images))
    has_label = images.has_label()
    candidates = np.flatnonzero(free & (np.bincount(units, has_label, len(images)) > 0))
    for unit, split in _take_shares(_strata(images, candidates), sizes.tolist(), shares):
        of_unit[unit] = split
    leaking |= ~has_label & (of_unit[units] != TRAIN)
    return Carved(images, np.where(leaking, LEFT_OUT, of_unit[units]), units)


def settle_shared_groups(domains: Sequence[Domain], options: DataOptions) -> dict[str, int]:
    """Choose one split for each group that spans domains: the given one, or else by its name."""
    spans = Counter(group for domain in domains for group in {e.group for e in domain.entries})
    given = {(e.group, SPLITS.index(e.split)) for d in domains for e in d.entries if e.split}
    latest = dict(sorted(given))
    shares = _shares_to_carve({split for _, split in given}, options)
    return {
        group: _split_by_name(group, shares) if latest.get(group, TRAIN) == TRAIN else latest[group]
        for group, count in spans.items()
        if group and count > 1
    }


def scored_indices(images: DomainImages) -> Indices:
    """Return the images that a domain is scored on: its test split if it has one, else all."""
    is_test = np.array([entry.split == "test" for entry in images.entries])
    return np.flatnonzero(images.has_label() & (is_test | ~is_test.any()))


def _find_units(images: DomainImages) -> Indices:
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
    site_key = cache(class_key)
    strata: dict[tuple[str, int], list[int]] = {}
    for unit, label in zip(units.tolist(), images.labels[units].tolist(), strict=True):
        strata.setdefault((site_key(images.entries[unit].site), label), []).append(unit)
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
