"""Pairs volumes with their masks, as the Decathlon and nnU-Net lay them out, and names classes."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedwild import cache_folder
from fedwild.data.annotated.label_files import read_json, record
from fedwild.data.annotated.layout import Paths
from fedwild.data.cache import short_hash
from fedwild.data.classes import class_key, is_background, tidy_name
from fedwild.data.contract import Split
from fedwild.data.files import Files, Folder, Unreadable
from fedwild.data.formats import is_volume
from fedwild.data.listing import Domain, Entry, Listing, Problem, split_named
from fedwild.data.volumes.cases import Case, Source, cases_of, sources_among
from fedwild.data.volumes.scan import UNLABELLED
from fedwild.errors import InputError
from fedwild.storage import write_atomically
from fedwild.tasks.maps.sidecars import Names, find_names, given_groups, nnunet_names

BACKGROUND, IGNORE, DESCRIPTION = "background", "ignore", "dataset.json"
DIFFERENT_MODALITIES = (
    "differ in the number or the order of their modalities. Give all scans the same ones, in the "
    "same order, and say so in dataset.json."
)
_FOLDER = re.compile(
    r"(?:(?P<split>[^/]+)/)?(?:(?P<images>images)|labels|masks|segmentations)"
    r"(?P<part>tr|ts|val?)?/(?P<rest>.+)",
    re.IGNORECASE,
)
_PARTS: dict[str, Split] = {"ts": "test", "va": "val", "val": "val"}
MASK_TAG = re.compile(r"[-_. ](seg|segmentation|mask|label|gt)$", re.IGNORECASE)


class Labelling(NamedTuple):
    """What a data set says of all of a domain's scans."""

    values: tuple[int, ...] = ()
    """In masks, with the background's first."""
    names: tuple[str, ...] = ()
    ignored: tuple[int, ...] = ()
    modalities: tuple[str, ...] = ()
    """A name for each, which may be empty. There are none if their number is not known."""


class Details(NamedTuple):
    """An entry's files, and how to read them."""

    case: Case
    mask: Source | None
    labelling: Labelling


def _place(path: str) -> tuple[bool, Split | None] | None:
    """Return whether a path lies among images or masks, and in which split."""
    if not (found := _FOLDER.fullmatch(path)):
        return None
    if found["split"] and not split_named(found["split"]):
        return None
    split = split_named(found["split"] or "") or _PARTS.get((found["part"] or "").lower())
    return bool(found["images"]), split


def is_among_masks(path: str) -> bool:
    """Say whether a path lies in a data set's folder of masks, at any depth."""
    at = _place("/".join(path.split("/")[-2:]))
    return at is not None and not at[0]


def has_masks(paths: Paths) -> bool:
    """Say whether a folder with these files holds images beside masks that are volumes."""
    has_mask = any((at := _place(path)) and not at[0] for path in filter(is_volume, paths))
    return has_mask and any((at := _place(path)) and at[0] for path in paths)


def fill_labelled(
    listing: Listing, domain: Domain, prefix: str, paths: Paths, takes_unlabelled: bool = False
) -> None:
    """Add each case that has a mask, then any others. `name_classes` completes the entries."""
    files, places = listing.files, {prefix + path: _place(path) for path in paths}
    for split in dict.fromkeys(at[1] for at in places.values() if at):
        images, masks = (
            sources_among(files, (path for path, at in places.items() if at == (kind, split)))
            for kind in (True, False)
        )
        stems = {class_key(each.stem) for each in images}
        by_name: dict[str, list[Source]] = {}
        for mask in masks:
            name = mask.stem if class_key(mask.stem) in stems else MASK_TAG.sub("", mask.stem)
            by_name.setdefault(class_key(name), []).append(mask)
        # The Decathlon's test images are published without masks.
        if masks or split != "test" or takes_unlabelled:
            domain.entries += _paired(listing, images, by_name, split, takes_unlabelled)
    domain.entries.sort(key=lambda entry: entry.details.mask is None)
    used = {path for entry in domain.entries for path in entry.companions}
    used |= {problem.path for problem in listing.problems}
    listing.ignored += [path for path in places if not {path, path.rpartition("/")[0]} & used]


def group_cases(listing: Listing, domain: Domain, prefix: str) -> None:
    """Give the entries the patients in a `groups.csv`, which may name cases or their files."""
    names = [(entry.path, entry.details.case.name) for entry in domain.entries]
    pairs = zip(domain.entries, given_groups(listing, domain.name, prefix, names), strict=True)
    domain.entries = [entry._replace(group=group) for entry, group in pairs]


def _paired(
    listing: Listing,
    images: list[Source],
    masks: dict[str, list[Source]],
    split: Split | None,
    takes_unlabelled: bool,
) -> Iterator[Entry]:
    cases = cases_of(images, lambda name: class_key(name) in masks)
    if takes_unlabelled and any(len(case.sources) > 1 for case in cases):
        cases = cases_of(images, lambda name: True)
    names = Counter(class_key(case.name) for case in cases)
    for case in cases:
        own = masks.get(class_key(case.name), [])
        if not own and takes_unlabelled:
            yield entry_of(case, None, split)
        elif not own:
            listing.problems.append(Problem(case.path, "no mask has its name"))
        elif len(own) > 1 or names[class_key(case.name)] > 1:
            listing.problems.append(Problem(case.path, "several scans or masks have its name"))
        else:
            yield entry_of(case, own[0], split)
    lone = (mask for name, own in masks.items() if name not in names for mask in own)
    listing.problems += [Problem(mask.path, "no scan has this mask's name") for mask in lone]


def entry_of(case: Case, mask: Source | None = None, split: Split | None = None) -> Entry:
    """Return a case's entry, of which no data set has said anything yet."""
    paths = tuple(path for each in (*case.sources, *filter(None, [mask])) for path in each.paths)
    return Entry(case.path, "", split, details=Details(case, mask, Labelling()), companions=paths)


def name_classes(files: Files, domain: Domain, prefix: str, paths: Paths, cache: Path) -> Labelling:
    """Give the domain its classes, and its entries the values and modalities that they hold."""
    home = domain.entries[0].details.mask.path.rpartition("/")[0]
    names = find_names(files, prefix, paths, [home])[home]
    if names is None and (description := _description(files, prefix)):
        names = nnunet_names(*description)
    if names is None:
        values = _values_in_masks(files, domain, cache)
        names = Names(f"The masks of '{domain.name}'", [str(each) for each in values], values)
    elif names.codes is None:  # A bare list may leave the background out.
        start = 0 if is_background(names.names[0]) else 1
        names = names._replace(codes=list(range(start, start + len(names.names))))
    pairs = dict(zip(names.codes or (), names.names, strict=True))
    ignored = tuple(value for value, name in pairs.items() if value and class_key(name) == IGNORE)
    named = {0: BACKGROUND} | {v: pairs[v] for v in sorted(pairs) if v and v not in ignored}
    is_sound = len(named) <= UNLABELLED and max(named) < 2**16
    if not is_sound or sum(map(is_background, named.values())) > 1:
        raise InputError(
            f"{names.source}: a mask may have up to {UNLABELLED} classes, with values up to 65535, "
            "and only 0 is the background. Check that these are masks, and renumber them."
        )
    sizes = Counter(len(entry.details.case.sources) for entry in domain.entries)
    count = max(sizes, key=lambda size: (sizes[size], size))
    modalities = modalities_named(files, prefix) or (("",) * count if count > 1 else ())
    labelling = Labelling(tuple(named), tuple(named.values()), ignored, modalities)
    domain.classes = set(labelling.names)
    domain.entries = [
        entry._replace(details=entry.details._replace(labelling=labelling))
        for entry in domain.entries
    ]
    return labelling


def modalities_named(files: Files, prefix: str) -> tuple[str, ...]:
    """Return the modalities in the nearest `dataset.json`, by nnU-Net's key or the Decathlon's."""
    if not (found := _description(files, prefix)):
        return ()
    try:
        about = record(read_json(*found))
    except Unreadable as error:
        raise InputError(f"Cannot read {found[1]}: {error}. Repair or remove it.") from None
    given = record(about.get("channel_names") or about.get("modality"))
    numbers = sorted(filter(str.isdecimal, given), key=int)
    return tuple(tidy_name(str(given[key] or "")) for key in numbers)


def _description(files: Files, prefix: str) -> tuple[Files, str] | None:
    """The user may have given one domain's folder, and then it lies above."""
    parts = prefix.split("/")[:-1]
    places = [(files, "/".join([*parts[:n], DESCRIPTION])) for n in range(len(parts), -1, -1)]
    places += [(Folder(files.location.parent), DESCRIPTION)] * (
        files.location.is_dir() and not prefix
    )
    spelt = ((home, home.respell(path)) for home, path in places)
    return next(((home, path) for home, path in spelt if home.stamp(path)), None)


def agree(modalities: Iterable[Sequence[str]]) -> bool:
    """Say whether lists of modalities have one length and one order. Spellings may differ."""
    known = [[*map(class_key, own)] for own in modalities if own]
    return all(
        len(one) == len(other) and not any(a and a != b and a in other for a, b in pairs)
        for one, other in permutations(set(map(tuple, known)), 2)
        for pairs in [zip(one, other, strict=False)]
    )


def _values_in_masks(files: Files, domain: Domain, cache: Path) -> list[int]:
    """Read every mask once, and remember what it holds."""
    kept = (
        cache
        / "mask-values"
        / f"{short_hash('volumes', str(files.location), domain.name):016x}.json"
    )
    masks = filter(None, (entry.details.mask for entry in domain.entries))
    keys = {f"{short_hash(mask.path, files.stamp(mask.path)):x}": mask for mask in masks}
    old: dict[str, list[int]] = {}
    with suppress(OSError, ValueError):
        old = record(json.loads(kept.read_bytes()))
    new = {key: old[key] if key in old else _values(files, mask) for key, mask in keys.items()}
    if new != old:
        with suppress(OSError):  # The image cache, which comes next, explains a full disk.
            cache_folder.use(cache, kept)
            write_atomically(kept, json.dumps(new).encode(), mode=0o600)
    return sorted({value for own in new.values() for value in own})


def _values(files: Files, mask: Source) -> list[int]:
    """A mask that cannot be used is named when it is decoded."""
    try:
        found = np.unique(mask.read(files).channels[0])
    except Unreadable:
        return []
    is_mask = len(found) <= UNLABELLED and (abs(found - found.round()) < 1e-3).all()
    return [round(each) for each in found.tolist() if each >= 0] if is_mask else []
