"""Lists a data set of volumes, and decodes each case with its mask."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data.annotated.layout import Paths, domain_folders, list_domains, with_tables
from fedwild.data.annotations import NO_CLASS, Annotations
from fedwild.data.classes import class_key
from fedwild.data.decoding import Decoded, to_model_size
from fedwild.data.files import Files, Unreadable, existing_path, is_leftover, open_files
from fedwild.data.formats import is_image, is_volume, suffix_of
from fedwild.data.listing import Domain, Entry, Listing, some_of
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.sources.manifest import SUFFIXES as TABLES
from fedwild.data.volumes.cases import Case, Source, cases_of, may_be_slice, sources_among
from fedwild.data.volumes.geometry import Grid, Volume, upright
from fedwild.data.volumes.scan import UNLABELLED, Scan, counts_in
from fedwild.data.volumes.series import slice_in
from fedwild.errors import InputError
from fedwild.tasks.maps.sidecars import is_sidecar
from fedwild.tasks.volumes import layout
from fedwild.tasks.volumes.drawing import fullest_slice, grey_slice, plane_of
from fedwild.tasks.volumes.layout import Details, Labelling
from fedwild.text import counted

FEWEST_SLICES = 3
_CT = re.compile(r"(?<![a-z])(ce|nc)?cta?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Volumes(Reader):
    """An example's pixels are one slice, for people to see. Its `Scan` is in its annotations."""

    layout = (
        "imagesTr/ and labelsTr/, with a NIfTI file or a folder of DICOM slices for each scan, and "
        "a NIfTI mask of the same name"
    )
    without_classes = " Volumes need masks, or else class folders and task=classification3d."
    least_classes = 2

    takes_unlabelled: bool = False
    """A scan without a mask is kept, though others have one."""

    def recognises(self, files: Files, paths: Sequence[str]) -> bool:
        if any(map(is_volume, paths)) and domain_folders(paths, layout.has_masks):
            return True
        return _are_only_volumes(files, paths)

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        homes: dict[str, tuple[str, Paths]] = {}

        def fill(listing: Listing, domain: Domain, prefix: str, paths: Paths) -> None:
            homes[domain.name] = prefix, paths
            layout.fill_labelled(listing, domain, prefix, paths, self.takes_unlabelled)

        if not _has_any_masks(source):
            return list_domains(source, own_domain, self.layout, bool, _fill_unlabelled)
        listing = list_domains(source, own_domain, self.layout, layout.has_masks, fill)
        modalities = [
            layout.name_classes(listing.files, own, *homes[name], cache_dir).modalities
            for name, own in listing.domains.items()
            if own.entries
        ]
        if not layout.agree(modalities):
            raise InputError(f"The domains of {source} {layout.DIFFERENT_MODALITIES}")
        for name, own in listing.domains.items():
            layout.group_cases(listing, own, homes[name][0])
        listing.ignored = [path for path in listing.ignored if not is_sidecar(path)]
        return with_tables(listing, self.options)

    def decode(
        self, files: Files, entry: Entry, classes: Sequence[str], options: DataOptions
    ) -> Decoded | str:
        try:
            return _decoded(files, entry.details, classes, options.image_size)
        except Unreadable as error:
            return str(error)


def read_scan(
    files: Files, case: Case, modalities: Sequence[str] = ()
) -> tuple[Scan, Volume, Annotations]:
    """Return a case as a network takes it, as its files place it, and as `inspect` describes it.

    The volume has lost its values, to free their memory. It raises Unreadable.
    """
    volume = case.read(files, len(modalities) or None)
    faults, grid = list(volume.faults), volume.grid
    if found := grid.irregularities():
        size = " x ".join(map(str, grid.straight.shape))
        faults.append(f"{' and '.join(found)}; resampled to {size} voxels, even and right-angled")
    for values in volume.channels:
        if values.dtype.kind == "f" and (count := int((~np.isfinite(values)).sum())):
            np.nan_to_num(values, copy=False, nan=0, posinf=0, neginf=0)
            faults.append(f"{counted(count, 'voxel')} without a finite value; set to 0")
    named_ct = [bool(_CT.search(name)) if name else None for name in modalities]
    stored = {
        "stored_shape": np.array(grid.shape, np.int64),
        "stored_affine": grid.affine.ravel(),
        "stored_ranges": np.array([(e.min(), e.max()) for e in volume.channels], np.float64),
    }
    return Scan.of(volume, named_ct), replace(volume, channels=[], faults=tuple(faults)), stored


def _decoded(files: Files, details: Details, classes: Sequence[str], size: int) -> Decoded:
    labelling = details.labelling
    scan, volume, about = read_scan(files, details.case, labelling.modalities)
    if details.mask:
        mask = _read_mask(files, details.mask, volume.grid, labelling)
        scan = scan.with_mask(mask, len(labelling.values))
        # The mask numbers classes by their values, and the domain by their names.
        index_of = {class_key(name): index for index, name in enumerate(classes)}
        table = np.array([*(index_of[class_key(name)] for name in labelling.names), NO_CLASS])
        scan = replace(scan, mask_classes=table[scan.mask_classes].astype(np.int16))
        about["mask_counts"] = counts_in(mask)
    return as_decoded(scan, volume, about, size)


def as_decoded(scan: Scan, volume: Volume, about: Annotations, size: int) -> Decoded:
    """Return what the cache keeps of a case that `read_scan` gave."""
    axis, index = fullest_slice(scan, None if scan.mask is None else scan.mask != 0)
    if scan.mask is not None:
        shown = Image.fromarray(plane_of(np.asarray(scan.labels().take(index, axis))))
        about["pixel_classes"] = np.array(shown.resize((size, size), 0), np.int16)
    return to_model_size(grey_slice(scan, axis, index), False, size)._replace(
        digest=int.from_bytes(hashlib.sha256(scan.voxels.data).digest()[:8]),
        constant=bool((about["stored_ranges"][:, 0] == about["stored_ranges"][:, 1]).all()),
        annotations=scan.annotations() | about,
        faults=volume.faults,
        patient=volume.patient,
        study=volume.study,
    )


def _read_mask(files: Files, source: Source, grid: Grid, labelling: Labelling) -> NDArray[np.uint8]:
    """Return the mask on the scan's straight grid, upright, as indices into the values."""
    try:
        mask = source.read(files).turned_like(grid)
        if len(mask.channels) > 1:
            raise Unreadable("it has a fourth axis; save one value for each class")
        own = next((each for each in (grid.straight, grid) if mask.grid.lies_on(each)), None)
        if own is None:
            same = mask.grid.shape == grid.shape
            how = (
                "in another place" if same else f"on {' x '.join(map(str, mask.grid.shape))} voxels"
            )
            raise Unreadable(f"it lies {how}; save it with the geometry of its scan")
        indices = _as_indices(mask.channels[0], labelling)
    except Unreadable as error:
        raise Unreadable(f"its mask {source.path}: {error}") from None
    return upright(own.resampled(indices, grid.straight, are_labels=True), grid.straight)


def _as_indices(values: NDArray[Any], labelling: Labelling) -> NDArray[np.uint8]:
    table = np.full(2**16 + 1, NO_CLASS, np.int16)  # The last entry takes all that is out of range.
    table[list(labelling.values)] = range(len(labelling.values))
    table[list(labelling.ignored)] = UNLABELLED
    indices = np.empty(values.shape, np.uint8, order="F")
    for plane, target in zip(values.T, indices.T, strict=True):
        whole = np.rint(exact := plane.astype(np.float32))
        if not (abs(exact - whole) < 1e-3).all():
            raise Unreadable("its values are not whole numbers; resample it by nearest neighbour")
        found = table[whole.clip(-1, 2**16).astype(np.int32)]
        if (found == NO_CLASS).any():
            strange = some_of(f"{each:g}" for each in np.unique(whole[found == NO_CLASS]))
            raise Unreadable(f"no class has the value {strange}; name it in dataset.json")
        target[:] = found
    return indices


def _has_any_masks(source: str | Path) -> bool:
    location = existing_path(source)
    if not location.is_dir() and suffix_of(location.name) != "zip":
        return True  # Listing it says what is wrong.
    paths = [path for path in open_files(location).walk() if not is_leftover(path)]
    return bool(domain_folders(paths, layout.has_masks))


def _fill_unlabelled(listing: Listing, domain: Domain, prefix: str, paths: Paths) -> None:
    """Without masks nothing can be trained, but the volumes can be inspected."""
    has_several = len(layout.modalities_named(listing.files, prefix)) > 1
    cases = cases_of(sources_among(listing.files, paths), lambda name: has_several)
    domain.entries += map(layout.entry_of, cases)
    used = {path for entry in domain.entries for path in entry.companions}
    listing.ignored += [path for path in paths if path not in used]


def _are_only_volumes(files: Files, paths: Sequence[str]) -> bool:
    """Slices in several folders, or beside a table, are images with classes. One series is not."""
    slices = [path for path in paths if may_be_slice(path)]
    others = {suffix_of(p): p for p in paths if not (is_volume(p) or may_be_slice(p))}
    if any(is_image(files, path) for path in others.values()):
        return False
    if not slices:
        return any(map(is_volume, paths))
    if others.keys() & set(TABLES) or len({path.rpartition("/")[0] for path in slices}) > 1:
        return False
    try:
        found = [slice_in(files, path) for path in slices[-FEWEST_SLICES:]]
    except (Unreadable, InputError):
        return False
    places = {(each.series, *each.origin) for each in found if each}
    return len(places) == FEWEST_SLICES and len({place[0] for place in places}) == 1
