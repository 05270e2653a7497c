"""Which files make up one case, and reading them as one volume with all its modalities."""

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from fedwild.data.files import MISSING, Files, Folder, Unreadable, is_leftover
from fedwild.data.formats import DICOM_SUFFIXES, is_image, is_volume, suffix_of
from fedwild.data.volumes import nifti
from fedwild.data.volumes.geometry import Volume
from fedwild.data.volumes.series import read_series

_MODALITY = re.compile(r"(.+)_([0-9]{4})")


class Source(NamedTuple):
    """A file that holds a volume, or a folder with the slices of one."""

    path: str
    slices: tuple[str, ...] = ()

    @property
    def stem(self) -> str:
        """Its name without the suffix."""
        name = posixpath.basename(self.path)
        return name if self.slices else re.sub(r"\.\w+(\.gz)?\s*$", "", name, flags=re.IGNORECASE)

    @property
    def paths(self) -> tuple[str, ...]:
        """The files that reading it opens."""
        return self.slices or (self.path,)

    def read(self, files: Files) -> Volume:
        """Return its volume, or raise Unreadable."""
        if self.slices:
            return read_series(files, self.slices)
        if nifti.SUFFIX.search(self.path):
            return nifti.read_nifti(files, self.path)
        if files.stamp(self.path) is None:
            raise Unreadable(MISSING)
        if is_volume(self.path):
            raise Unreadable(f"{suffix_of(self.path).upper()} is not read; convert it to NIfTI")
        raise Unreadable("not a volume; give a NIfTI file, or the folder of a DICOM series")


class Case(NamedTuple):
    """One scan, with a source for each modality, or one source that has them all."""

    name: str
    sources: tuple[Source, ...]

    @property
    def path(self) -> str:
        """What stands for it in lists and messages."""
        return self.sources[0].path

    def read(self, files: Files, modalities: int | None = None) -> Volume:
        """Return all its modalities on the first one's grid, or raise Unreadable."""
        numbers = [_MODALITY.fullmatch(each.stem) for each in self.sources]
        for wanted, found in enumerate(numbers if self.name != self.sources[0].stem else ()):
            if found and int(found[2]) != wanted:
                raise Unreadable(f"the modality {self.name}_{wanted:04} is missing")
        volume = self.sources[0].read(files)
        for source in self.sources[1:]:
            try:
                other = source.read(files).turned_like(volume.grid)
            except Unreadable as error:
                raise Unreadable(f"{source.path}: {error}") from None
            if not other.grid.lies_on(volume.grid):
                raise Unreadable(f"{source.path} lies on another grid; register it to this one")
            volume = replace(volume, channels=[*volume.channels, *other.channels], is_ct=None)
        if modalities not in (None, count := len(volume.channels)):
            have = "1 modality" if count == 1 else f"{count} modalities or time points"
            raise Unreadable(f"it has {have}, and should have {modalities}")
        return volume


def sources_among(files: Files, paths: Iterable[str]) -> list[Source]:
    """Return each file of a volume, and each folder of DICOM files."""
    found, slices = [], dict[str, list[str]]()
    for path in sorted(paths):
        if is_volume(path):
            found.append(Source(path))
        elif may_be_slice(path):
            slices.setdefault(posixpath.dirname(path) or ".", []).append(path)
    for folder, own in slices.items():
        # One file speaks for those that a scanner gave no suffix, since there may be thousands.
        home, middle = files, own[len(own) // 2]
        if isinstance(files, Folder):  # A manifest's `../` must not pass for a hidden folder.
            home, middle = Folder(files.location / folder), posixpath.basename(middle)
        if is_image(home, middle):
            found.append(Source(folder, tuple(own)))
    return sorted(found)


def may_be_slice(path: str) -> bool:
    """Tell by the name alone whether a file could be DICOM."""
    suffix, name = suffix_of(path), posixpath.basename(path).lower()
    is_bare = suffix.isdigit() or (not suffix and any(map(str.isdigit, name)))
    return suffix in DICOM_SUFFIXES or is_bare


def modality_of(source: Source) -> tuple[str, int] | None:
    """Return the two parts of a name such as nnU-Net's `NAME_0001`."""
    return (found[1], int(found[2])) if (found := _MODALITY.fullmatch(source.stem)) else None


def files_in(files: Files) -> Callable[[str], list[str]]:
    """Return what lists a folder's own files. A manifest may name folders outside its own."""

    def on_disk(folder: str) -> list[str]:
        try:
            names = [each.name for each in (files.location / folder).iterdir() if each.is_file()]
        except (OSError, ValueError):
            return []
        return [posixpath.join(folder, name) for name in names if not is_leftover(name)]

    if isinstance(files, Folder):
        return on_disk
    members: dict[str, list[str]] = {}
    for path in (each for each in files.walk() if not (each.endswith("/") or is_leftover(each))):
        members.setdefault(posixpath.dirname(path), []).append(path)
    return lambda folder: members.get(folder, [])


def cases_of(sources: Iterable[Source], is_case: Callable[[str], bool]) -> list[Case]:
    """Join nnU-Net's `NAME_0000`, `NAME_0001` and so on, where `is_case` accepts the name."""
    cases: dict[tuple[str, str], list[Source]] = {}
    for source in sorted(sources):
        if (found := modality_of(source)) and is_case(found[0]):
            cases.setdefault((posixpath.dirname(source.path), found[0]), []).append(source)
        else:
            cases[source.path, source.stem] = [source]
    return [Case(name, tuple(own)) for (_, name), own in cases.items()]
