"""Which split each image falls in: a keyed hash of its group, or else of its pixels, decides.

Given `val` and `test` splits are respected. Missing ones, and always a calibration split, are
carved from each domain's training images by a keyed hash of each image's group, or else of its
pixels. So adding or removing an image moves no other, which every stated epsilon relies on.
Near-duplicates are the exception, and so DP is computed without grouping them.

- The shares are met on average: of 1,000 images, 200 ± 13 are tested on. With few images or groups
  a split can be empty, or a rare class can have no training image. The run names each such split
  and class, and goes on without the scores or thresholds that need them.
- A site that would be left out for having fewer than `min_images` training images trains on all of
  its images, if those are enough, and is then not scored. Given splits and a table's patients stay
  where they are, and so does everything under DP.
- The split does not depend on the seed or on file names, though a group's name counts. A deployed
  site therefore holds exactly what its simulation with `data.sites_per_domain=1` holds.
- Exact copies within a domain stay in one split. If copies, or a group of which only some have a
  given split, fall in several, those in the latest of train, calibration, val and test are kept.
  The others are left out with a warning.
- In a simulation, a group that spans training domains gets one split in all of them. Copies across
  domains are only reported.
- A held-out domain is scored on its `test` split if it has one, and otherwise on all of it. It is
  never capped, and affects no other site.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from fedwild.data.cache import short_hash
from fedwild.data.classes import means_no_label
from fedwild.data.contract import Split
from fedwild.data.domain import DomainImages, Indices, Portion, Site
from fedwild.data.groups import COPIES, NEAR_DUPLICATES
from fedwild.data.listing import Entry, some_of
from fedwild.data.options import DataOptions

# In rising order of precedence: of images that must stay together, those in the latest are kept.
SPLITS: tuple[Split, ...] = ("train", "calibration", "val", "test")
TRAIN, CALIBRATION, VAL, TEST = range(4)
LEFT_OUT = -1
_KEY = "split"
"""Never a seed: no run may test on what another trained on."""


@dataclass(frozen=True)
class SplitImages:
    """For each image: its split (an index in SPLITS, or LEFT_OUT) and its unit.

    A unit is the images that go to one site: a group, or else exact copies. It is numbered by its
    first image.
    """

    images: DomainImages
    splits: Indices
    units: Indices


def split_domain(
    images: DomainImages, options: DataOptions, settled: Mapping[str, int] | None = None
) -> SplitImages:
    """Respect the given splits, and split off the missing ones from the training images.

    An image is left out if it has a copy or a group in a later split. `settled` gives the latest
    split of each group in any domain.
    """
    divided = _stretches(images.entries, options)
    names, has_label = unit_names(images), images.has_label()
    records = zip(images.entries, names, has_label.tolist(), strict=True)
    own = np.array([_split_of(e, name, divided if label else {}) for e, name, label in records])
    units = _first_alike(names)
    latest = np.array([(settled or {}).get(entry.group, TRAIN) for entry in images.entries])
    for alike in (units, _first_alike(images.digests.tolist())):
        of_first = np.full(len(images), TRAIN)
        np.maximum.at(of_first, alike, own)
        latest = np.maximum(latest, of_first[alike])
    is_kept = (own == latest) & (has_label | (own == TRAIN))
    return SplitImages(images, np.where(is_kept, own, LEFT_OUT), units)


def shared_by_given_splits(images: DomainImages, options: DataOptions) -> str | None:
    """Return why the domain's own splits cannot be used, if they share a patient or the like.

    Copies are no reason, as leaving out those in training loses nothing.
    """
    splits: dict[str, set[str]] = {}
    for entry in images.entries if options.checks_layout else ():
        if entry.group and entry.split and entry.grouped_by not in (COPIES, NEAR_DUPLICATES):
            splits.setdefault(entry.group, set()).add(entry.split)
    if not (shared := sorted(group for group, own in splits.items() if len(own) > 1)):
        return None
    source = next(each.grouped_by for each in images.entries if each.group == shared[0])
    named = some_of(
        f"'{group}' is in {' and '.join(s for s in SPLITS if s in splits[group])}"
        for group in shared
    )
    return (
        f"The given splits of '{images.name}' share groups{source and f' ({source})'}, which would "
        f"flatter the scores: {named}. Put each group in one split, or give no splits. If these "
        "are no groups, set data.group_by to the right column or to none."
    )


def settle_shared_groups(domains: Sequence[DomainImages], options: DataOptions) -> dict[str, int]:
    """Return each group's latest split. Domains differ in it only by the splits they were given."""
    latest: dict[str, int] = {}
    for domain in domains:
        divided = _stretches(domain.entries, options)
        for entry in domain.entries:
            if entry.group and not (entry.label and means_no_label(entry.label)):
                split = _split_of(entry, _group_name(entry, domain.name), divided)
                latest[entry.group] = max(split, latest.get(entry.group, TRAIN))
    return latest


def unit_names(images: DomainImages) -> list[str | int]:
    """Return what is hashed for each image: its group, or else the digest of its pixels."""
    pairs = zip(images.entries, images.digests.tolist(), strict=True)
    return [_group_name(entry, images.name) if entry.group else digest for entry, digest in pairs]


def position(*key: object) -> float:
    """Return a number from 0 up to 1 that depends on these plain values alone."""
    return (short_hash(*key) >> 11) / 2**53


def shares_to_split_off(given: Collection[int], options: DataOptions) -> dict[int, float]:
    """Return the share of each split that a domain with these given splits lacks."""
    shares = {
        TEST: options.test_share,
        VAL: options.val_share,
        CALIBRATION: options.calibration_share,
    }
    return {split: share for split, share in shares.items() if share and split not in given}


def _stretches(entries: Iterable[Entry], options: DataOptions) -> dict[int, tuple[float, float]]:
    """Return the positions that fall in each drawn split, which no given split shifts."""
    shares = shares_to_split_off((), options)
    stretches = dict(zip(shares, pairwise([0, *accumulate(shares.values())]), strict=True))
    given = {entry.split for entry in entries}
    return {split: each for split, each in stretches.items() if SPLITS[split] not in given}


def _group_name(entry: Entry, domain: str) -> str | int:
    if entry.grouped_by == NEAR_DUPLICATES:
        return int(entry.group)  # One member's digest, so that this member stays where it was.
    # Readers put the domain before a group that is its own, and a site may call it otherwise.
    return entry.group.removeprefix(f"{domain}/")


def _split_of(entry: Entry, name: str | int, stretches: Mapping[int, tuple[float, float]]) -> int:
    if entry.split not in (None, "train"):
        return SPLITS.index(entry.split)
    place = position(_KEY, name)
    return next((split for split, (low, high) in stretches.items() if low <= place < high), TRAIN)


def _first_alike(values: Iterable[Hashable]) -> Indices:
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(value, index) for index, value in enumerate(values)])


def trainable_if_possible(site: Site, least: int) -> Site:
    """Return the site with its drawn splits given to training, if only that reaches `least`."""
    if site.held_out or site.count("train") >= least or site.count("unlabelled"):
        return site
    kept: dict[Split, list[Portion]] = {split: [] for split in site.portions}
    for split, portions in site.portions.items():
        for images, indices in portions:
            moves = np.array([_is_free(images.entries[i], images.name) for i in indices], bool)
            kept["train"].append(Portion(images, indices[moves]))
            kept[split].append(Portion(images, indices[~moves]))
    whole = replace(site, portions=kept)
    return whole if whole.count("train") >= least else site


def _is_free(entry: Entry, domain: str) -> bool:
    """A given split binds an image, and so does a patient whom another domain may test on."""
    is_own = entry.grouped_by in (COPIES, NEAR_DUPLICATES) or entry.group.startswith(f"{domain}/")
    return entry.split in (None, "train") and (is_own or not entry.group)
