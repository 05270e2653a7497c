"""Volumes in class folders, or in a manifest.

    [<domain>/][<split>/]<class>/<case>.nii.gz
    [<domain>/][<split>/]<class>/<case>/<DICOM slices>      needs task=classification3d

A manifest's `path` names a NIfTI file or the folder of a series, and its other columns are as for
images. Beside class folders, a table such as `groups.csv` can give each scan's patient.

Several modalities are a fourth axis, or files named `NAME_0000`, `NAME_0001` and so on. Such names
are taken for separate scans if each folder has only one `NAME`, unless `dataset.json` lists that
many modalities. A file such as `NAME_seg.nii.gz` beside `NAME.nii.gz` is a mask, and is left out.

A scan of more than 4,194,304 voxels is averaged down to at most that many when it is first read.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from fedwild.data.annotated.layout import domain_folders
from fedwild.data.classes import class_key
from fedwild.data.decoding import Decoded
from fedwild.data.files import Files, Unreadable, existing_path, is_leftover, open_files
from fedwild.data.formats import IMAGE_SUFFIXES, is_volume, suffix_of
from fedwild.data.listing import Entry, Listing, Problem
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.sources import is_table, keep_only, list_source, manifest, manifest_inside
from fedwild.data.sources.folders import list_folders, note_masks
from fedwild.data.volumes.cases import (
    Case,
    Source,
    cases_of,
    files_in,
    may_be_slice,
    modality_of,
    sources_among,
)
from fedwild.data.volumes.scan import AIR, SPOTS_PER_CLASS, Scan
from fedwild.errors import InputError
from fedwild.tasks.volumes import layout
from fedwild.tasks.volumes.options import MOST_MODALITIES
from fedwild.tasks.volumes.reader import as_decoded, read_scan
from fedwild.tasks.volumes.reduction import reduced

_NO_CLASS = re.compile(r"(images|labels|masks|scans|volumes|nifti|dicom|data)(tr|ts|val?)?")
_FEW_CLASSES = 10
_ALIAS = ".case"


@dataclass(frozen=True)
class LabelledVolumes(Reader):
    """As in segmentation, an example's pixels are one slice, and its `Scan` is an annotation."""

    layout = "<class>/<NIfTI file or folder of a DICOM series>"
    labels_images = True
    least_classes = 2

    def recognises(self, files: Files, paths: Sequence[str]) -> bool:
        """DICOM does not count, since class folders of slices may be meant as 2D images."""
        volumes = sum(map(is_volume, paths))
        images = (suffix_of(path) in IMAGE_SUFFIXES or may_be_slice(path) for path in paths)
        if not volumes or volumes <= sum(images) or domain_folders(paths, layout.has_masks):
            return False
        if manifest_inside(files, [*paths]):
            return True
        try:
            return _has_classes(self._listed(files, paths, Path(), None))
        except InputError:
            return False

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        location = existing_path(source)
        if is_table(location):
            listing = _from_table(location, cache_dir, own_domain, self.options)
        elif location.is_dir() or suffix_of(location.name) == "zip":
            files = open_files(location)
            listing = self._listed(files, [*files.walk()], cache_dir, own_domain)
        else:
            raise InputError(f"{location} is no manifest, and no folder or zip of {self.layout}.")
        _name_modalities(listing)
        return listing

    def _listed(
        self, files: Files, paths: Sequence[str], cache_dir: Path, own_domain: str | None
    ) -> Listing:
        options, tables = self.options, manifest.tables_near_the_top(paths)
        if domain_folders(paths, layout.has_masks):
            raise InputError(
                f"{files.location} has scans beside their masks, and its folders are no classes. "
                "Set task=segmentation3d, or give a table of each scan's label as the path."
            )
        if not (manifest_inside(files, [*paths]) or options.label_column or options.path_column):
            listing = _from_folders(files, paths, own_domain)
            if listing and (_has_classes(listing) or not tables):
                manifest.complete_from_tables(listing, tables, options)
                return listing
        if not tables:
            raise InputError(
                f"{files.location} holds no volume in a class folder. Use {self.layout}, with or "
                "without a <domain>/ above it, or give a manifest."
            )
        return _from_table(files.location, cache_dir, own_domain, options)

    def decode(
        self, files: Files, entry: Entry, classes: Sequence[str], options: DataOptions
    ) -> Decoded | str:
        try:
            scan, volume, about = read_scan(
                files, entry.details.case, entry.details.labelling.modalities
            )
        except Unreadable as error:
            return str(error)
        return as_decoded(_with_spots(reduced(scan)), volume, about, options.image_size)


def _with_spots(scan: Scan) -> Scan:
    """With no mask to go by, a plan takes CT's values from the voxels that are not air."""
    mean, deviation = scan.moments[index := int(scan.is_ct.argmax())]
    body = np.flatnonzero(scan.voxels[index] > np.float32((AIR[1] - mean) / deviation))
    chosen = np.random.default_rng(0).choice(body, SPOTS_PER_CLASS) if len(body) else body
    return replace(scan, spots=np.stack(np.unravel_index(chosen, scan.shape), 1).astype(np.int32))


def _has_classes(listing: Listing) -> bool:
    """Folders such as imagesTr are none, and nor are a great many with a patient's files each."""
    sizes = Counter(class_key(e.label) for own in listing.domains.values() for e in own.entries)
    if len(sizes) > max(_FEW_CLASSES, *sizes.values(), 0):
        return False
    return len(sizes) > 1 and not all(map(_NO_CLASS.fullmatch, sizes))


def _from_folders(files: Files, paths: Sequence[str], own_domain: str | None) -> Listing | None:
    sources = sources_among(files, (e for e in paths if not (e.endswith("/") or is_leftover(e))))
    masks = _masks_among(sources)
    cases = _as_cases(files, [each for each in sources if each.path not in masks])
    if not any("/" in case.path for case in cases):
        return None
    # To the rules for class folders, each case is one file, whatever it is made of.
    by_alias = {case.path + _ALIAS: case for case in cases}
    listing = list_folders(files, by_alias, own_domain, lambda *_: True, checks_layout=True)
    for domain in listing.domains.values():
        domain.entries = [_with_case(each, by_alias[each.path]) for each in domain.entries]
    listing.problems = [Problem(path.removesuffix(_ALIAS), why) for path, why in listing.problems]
    used = {path for source in sources for path in source.paths}
    listing.ignored += [e for e in paths if e not in used and not e.endswith("/")]
    listing.ignored = [e for e in listing.ignored if posixpath.basename(e) != layout.DESCRIPTION]
    note_masks(listing, masks)
    if own_domain is not None:
        keep_only(listing, own_domain)
    return listing


def _from_table(
    source: Path, cache_dir: Path, own_domain: str | None, options: DataOptions
) -> Listing:
    listing = list_source(source, cache_dir, own_domain, options)
    files, inside = listing.files, cache(files_in(listing.files))
    paths = [entry.path for domain in listing.domains.values() for entry in domain.entries]
    # A row may name a case by one of its modalities, or by what their names share.
    folders = dict.fromkeys(map(posixpath.dirname, paths))
    beside = [Source(path) for folder in folders for path in inside(folder) if is_volume(path)]
    series = (each for path in dict.fromkeys(paths) for each in sources_among(files, inside(path)))
    found = {}
    for case in _as_cases(files, [*beside, *(each for each in series if each.slices)]):
        found[posixpath.join(posixpath.dirname(case.path), case.name)] = case
        found |= {each.path: case for each in case.sources}
    for domain in listing.domains.values():
        entries: dict[tuple[str, str | None], Entry] = {}
        for row in domain.entries:
            entry = _with_case(row, found.get(row.path, Case(row.path, (Source(row.path),))))
            first = entries.setdefault((entry.path, entry.split), entry)
            if class_key(first.label) != class_key(entry.label):
                raise InputError(
                    f"{first.path} and {row.path} are named as modalities of one scan, but have "
                    "different labels. Give them one label, or rename the files."
                )
        domain.entries = list(entries.values())
    return listing


def _with_case(entry: Entry, case: Case) -> Entry:
    own = layout.entry_of(case)
    return entry._replace(path=own.path, details=own.details, companions=own.companions)


def _masks_among(sources: Sequence[Source]) -> set[str]:
    stems = {(posixpath.dirname(e.path), name) for e in sources for name in _names_of(e)}
    return {
        each.path
        for each in sources
        if (name := layout.MASK_TAG.sub("", each.stem)) != each.stem
        and (posixpath.dirname(each.path), name) in stems
    }


def _names_of(source: Source) -> tuple[str, ...]:
    return (source.stem, found[0]) if (found := modality_of(source)) else (source.stem,)


def _as_cases(files: Files, sources: Sequence[Source]) -> list[Case]:
    """`scan_0000`, `scan_0001` and so on may be one scan's modalities, or numbered scans."""
    numbers: dict[tuple[str, str], set[int]] = {}
    for source in sources:
        if found := modality_of(source):
            numbers.setdefault((posixpath.dirname(source.path), found[0]), set()).add(found[1])
    if not numbers:
        return cases_of(sources, lambda name: False)
    [(usual, count)] = Counter(map(frozenset, numbers.values())).most_common(1)
    folders = sorted({folder for folder, _ in numbers})
    is_told = len(_modalities_above(files, folders[0])) == len(usual)
    is_usual = 2 * count > len(numbers) > len(folders) and len(usual) <= MOST_MODALITIES
    are_modalities = usual == set(range(len(usual))) and (is_told or is_usual)
    return cases_of(sources, lambda name: are_modalities)


def _modalities_above(files: Files, folder: str) -> tuple[str, ...]:
    return layout.modalities_named(files, f"{folder}/") or layout.modalities_named(files, "")


def _name_modalities(listing: Listing) -> None:
    """Tell each entry how many modalities to expect, so that an incomplete case is named."""
    found = []
    for domain in (each for each in listing.domains.values() if each.entries):
        sizes = Counter(len(entry.details.case.sources) for entry in domain.entries)
        count = max(sizes, key=lambda size: (sizes[size], size))
        named = _modalities_above(listing.files, posixpath.dirname(domain.entries[0].path))
        found.append(named or (("",) * count if count > 1 else ()))
        labelling = layout.Labelling(modalities=found[-1])
        domain.entries = [
            entry._replace(details=entry.details._replace(labelling=labelling))
            for entry in domain.entries
        ]
    if not layout.agree(found):
        raise InputError(f"The domains of {listing.files.location} {layout.DIFFERENT_MODALITIES}")
