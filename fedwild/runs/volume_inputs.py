"""Finds and reads the scans that a trained model is asked about."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fedwild.data.files import Files, Folder, Unreadable, existing_path, is_leftover, open_files
from fedwild.data.formats import is_volume
from fedwild.data.listing import some_of
from fedwild.data.options import DataOptions
from fedwild.data.sources import is_table
from fedwild.data.sources.manifest import Manifest
from fedwild.data.volumes.cases import (
    Case,
    Source,
    cases_of,
    may_be_slice,
    modality_of,
    sources_among,
)
from fedwild.data.volumes.geometry import Volume
from fedwild.data.volumes.scan import Scan
from fedwild.data.volumes.statistics import Window
from fedwild.errors import TOO_LARGE_TO_DECODE, InputError
from fedwild.tasks.volumes.layout import is_among_masks
from fedwild.tasks.volumes.reader import read_scan

NOT_CT = "the model learnt from CT, and these values do not look like Hounsfield units"


class InputCase(NamedTuple):
    """A scan to predict on: its path as the user would write it, and where it is."""

    path: str
    files: Files
    case: Case


class ReadCase(NamedTuple):
    """A scan as a network takes it and as its files place it, with what a user should know."""

    scan: Scan
    volume: Volume
    notes: list[str]


def find_cases(paths: Sequence[Path], modalities: int) -> list[InputCase]:
    """Return the scans in some files, folders, zips or manifests, without a data set's masks."""
    found = {
        (files.location, case.path): InputCase(str(shown / case.path), files, case)
        for given in map(Path, paths)
        for path in _listed_in(given)
        for shown, files, cases in [_cases_at(path, modalities)]
        for case in cases
    }
    if not found:
        raise InputError(
            f"Found no volume in {some_of(map(str, paths))}. Give NIfTI files or folders of "
            "DICOM slices, or folders or zips of them."
        )
    return list(found.values())


def read_case(found: InputCase, windows: Sequence[Window | None]) -> ReadCase | str:
    """Return the scan for a model with these windows, or its problem in words."""
    try:
        scan, volume, _ = read_scan(found.files, found.case, [""] * len(windows))
    except Unreadable as error:
        return str(error)
    except MemoryError:
        return TOO_LARGE_TO_DECODE
    is_odd = any(window and not is_ct for window, is_ct in zip(windows, scan.is_ct, strict=True))
    return ReadCase(scan, volume, [*volume.faults, *[NOT_CT] * is_odd])


def _listed_in(path: Path) -> list[Path]:
    if not is_table(location := existing_path(path)):
        return [path]
    rows = Manifest(Folder(location.parent), location.name, DataOptions()).paths
    return [path.parent / each for each in rows if each]


def _cases_at(path: Path, modalities: int) -> tuple[Path, Files, list[Case]]:
    """Return what the cases' paths are shown after, their files, and the cases."""
    location = existing_path(path)
    if location.is_dir() or location.suffix.lower() == ".zip":
        files = open_files(location)
        names = [each for each in files.walk() if not (each.endswith("/") or is_leftover(each))]
        sources = sources_among(files, (each for each in names if not is_among_masks(each)))
        return path, files, _joined(sources, modalities)
    if may_be_slice(location.name):
        raise InputError(f"{path} is one slice. Give the folder of its whole series.")
    # One modality's file stands for its whole case.
    own, beside = Source(location.name), location.parent.iterdir() if modalities > 1 else ()
    cases = _joined({own, *(Source(e.name) for e in beside if is_volume(e.name))}, modalities)
    return path.parent, Folder(location.parent), [each for each in cases if own in each.sources]


def _joined(sources: Iterable[Source], modalities: int) -> list[Case]:
    """Numbered files with a fourth axis, such as `scan_0007`, are no modalities of one scan."""
    sources, numbers = list(sources), dict[str, set[int]]()
    for name, number in filter(None, map(modality_of, sources)):
        numbers.setdefault(name, set()).add(number)
    return cases_of(
        sources, lambda name: len(numbers[name]) > 1 and max(numbers[name]) < modalities
    )
