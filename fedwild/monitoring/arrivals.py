"""The images that have arrived since the last look, in the order of their arrival.

Images are known by their pixels, so the folder may grow or be emptied between checks, and a renamed
or copied file does not count again. A label that comes later than its image counts when it comes.
Of a manifest's `group`, such as a patient, only one image ever counts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from scipy.stats import chi2_contingency

from fedwild.data import findings
from fedwild.data.cache import cache_root
from fedwild.data.classes import UNLABELLED as NO_ANNOTATIONS
from fedwild.data.classes import class_key, natural_order
from fedwild.data.domain import DomainImages, Indices, Portion, decode_domain, name_problems
from fedwild.data.files import Files, existing_path, open_files
from fedwild.data.formats import is_image, suffix_of
from fedwild.data.listing import Domain, Entry, Listing, some_of
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.sources import list_source, manifest
from fedwild.data.volumes.cases import sources_among
from fedwild.errors import InputError
from fedwild.monitoring.cases import UNLABELLED, Cases
from fedwild.monitoring.monitor import Model
from fedwild.tasks.classes.reader import LABELLED_IMAGES
from fedwild.tasks.volume_classes.reader import LabelledVolumes
from fedwild.tasks.volumes.reader import Volumes

NO_LABEL = ""


@dataclass(frozen=True)
class Arrivals:
    """The readable images at a path."""

    files: Files
    images: DomainImages
    cases: Cases
    from_manifest: bool


def read_arrivals(
    path: Path,
    classes: Sequence[str],
    options: DataOptions,
    domain: str | None,
    warn: Callable[[str], None],
    reader: Reader = LABELLED_IMAGES,
    renamed: Callable[[DomainImages], DomainImages] = lambda images: images,
) -> Arrivals:
    """Read all images at the path or, where it has several domains, those of this one."""
    location = existing_path(path)
    is_table = location.is_file() and suffix_of(location.name) in manifest.SUFFIXES
    if not (is_table or location.is_dir() or suffix_of(location.name) == "zip"):
        raise InputError(f"{location} is not a folder, a zip or a manifest. Give one of those.")
    names = [] if is_table else list(open_files(location).walk())
    from_manifest = reader.labels_images and (is_table or any(map(_is_manifest, names)))
    if isinstance(reader, Volumes | LabelledVolumes):
        reader, files, listed = _scans(
            location, names, classes, reader.using(options), domain, warn
        )
    elif not reader.labels_images:
        files, listed = _annotated(location, names, reader.using(options), domain, warn)
    elif from_manifest:
        files, listed = _own_domain(list_source(location, cache_root()), domain, warn)
    else:
        files = open_files(location)
        listed = Domain(location.name, _entries_by_folder(files, names, classes, domain, warn))
    entries = listed.entries * reader.labels_images
    if reader.labels_images:
        listed = Domain(location.name, entries, {entry.label for entry in entries})
    images = renamed(decode_domain(files, listed, options, cache_root(), reader))
    if not len(images):
        raise InputError(f"No image can be read: {name_problems(images.damaged)}. Replace them.")
    for warning in [*findings.about_images(images), *_about_labels(entries, classes)]:
        warn(warning)
    cases = Cases.of([Portion(images, np.arange(len(images)))], classes)
    return Arrivals(files, images, cases, from_manifest)


def _is_manifest(name: str) -> bool:
    return name.lower() in ("manifest.csv", "manifest.tsv", "manifest.xlsx")


def _annotated(
    location: Path,
    names: list[str],
    reader: Reader,
    domain: str | None,
    warn: Callable[[str], None],
) -> tuple[Files, Domain]:
    """Images that are in no layout of boxes or masks are all unlabelled."""
    if not names or reader.recognises(files := open_files(location), names):
        return _own_domain(reader.list(location, cache_root()), domain, warn)
    entries = _entries_by_folder(files, names, (), domain, warn)
    return files, Domain(location.name, [each._replace(label=NO_ANNOTATIONS) for each in entries])


def _scans(
    location: Path,
    names: list[str],
    classes: Sequence[str],
    reader: Reader,
    domain: str | None,
    warn: Callable[[str], None],
) -> tuple[Reader, Files, Domain]:
    """Scans that are in no layout of classes or masks are all unlabelled."""
    folders = {folder for name in names for folder in _folders_above(name)}
    is_in_classes = folders & set(map(class_key, classes)) or any(map(_is_manifest, names))
    if names and not sources_among(open_files(location), names):
        raise InputError(f"The model takes NIfTI files or DICOM series, and {location} has none.")
    if names and not (reader.labels_images and is_in_classes):
        reader = Volumes(options=reader.options, takes_unlabelled=True)
    files, listed = _own_domain(reader.list(location, cache_root()), domain, warn)
    if not reader.labels_images:
        listed.entries = [
            each if each.details.mask else each._replace(label=NO_ANNOTATIONS)
            for each in listed.entries
        ]
    return reader, files, listed


def _own_domain(
    listing: Listing, domain: str | None, warn: Callable[[str], None]
) -> tuple[Files, Domain]:
    first, *others = listing.domains.values()
    if (own := listing.find(domain or "") if others else first) is None:
        raise InputError(
            f"{listing.files.location} has several domains ({some_of(listing.domains)}), and each "
            "needs its own check. Name one with --site."
        )
    for warning in findings.about_listing(listing):
        warn(warning)
    return listing.files, own


def _entries_by_folder(
    files: Files,
    names: list[str],
    classes: Sequence[str],
    domain: str | None,
    warn: Callable[[str], None],
) -> list[Entry]:
    """An image's label is the nearest folder above it that is named after a class."""
    folders = {name: _folders_above(name) for name in names if is_image(files, name)}
    if not folders:
        raise InputError(f"{files.location} holds no images. Check the path.")
    known, own = set(map(class_key, classes)), class_key(domain or "")
    inside = {name: above for name, above in folders.items() if own in above and own not in known}
    if 0 < len(inside) < len(folders):
        warn(f"Left out {len(folders) - len(inside):,} images outside the folder '{domain}'.")
    return [
        Entry(name, next((each for each in above if each in known), NO_LABEL))
        for name, above in (inside or folders).items()
    ]


def _folders_above(name: str) -> list[str]:
    return [class_key(folder) for folder in reversed(PurePosixPath(name).parts[:-1])]


def _about_labels(entries: list[Entry], classes: Sequence[str]) -> list[str]:
    known = set(map(class_key, classes))
    strangers = [entry for entry in entries if class_key(entry.label) not in known]
    places = {entry.label or PurePosixPath(entry.path).parent.name for entry in strangers} - {""}
    if not places:
        return []
    return [
        f"{len(strangers):,} images count as unlabelled, since the model has no such class: "
        f"{some_of(sorted(places))}. Its classes are {some_of(classes, 10)}."
    ]


UNEVEN_MIX = 0.001
RUNS_OF_ONE_CLASS = 0.3


def in_order(arrivals: Arrivals, order: str) -> Cases:
    """Return the cases by 'name', 'time' or 'manifest' row. Ties stay shuffled."""
    keys, rows = _keys(arrivals, order), arrivals.cases.table["row"].tolist()
    return arrivals.cases[np.array(sorted(range(len(rows)), key=lambda case: keys[rows[case]]))]


def follows_classes(cases: Cases, model: Model, window: int) -> bool:
    """Say whether the order sorts the classes, which would look like input shift."""
    if len(cases) < 2:
        return False
    if (cases.labels != UNLABELLED).all():
        return _has_uneven_mix(cases.labels, window)
    # A true shift changes the mix of the model's answers too, so only long runs tell.
    return _has_runs(model(cases).classes)


def _keys(arrivals: Arrivals, order: str) -> list[Any]:
    paths, location = [entry.path for entry in arrivals.images.entries], arrivals.files.location
    if order == "name":
        return [natural_order(PurePosixPath(path).name) for path in paths]
    if order == "time":
        if not location.is_dir():
            raise InputError("--order time needs files on disk. Unpack the zip, or order by name.")
        return [(location / path).stat().st_mtime_ns for path in paths]
    if not arrivals.from_manifest:
        raise InputError("--order manifest needs a manifest as DATA. Order by name or time.")
    return list(arrivals.images.rows)


def _has_uneven_mix(labels: Indices, window: int) -> bool:
    _, classes = np.unique(labels, return_inverse=True)
    stretches = np.array_split(classes, max(2, 2 * len(labels) // window))
    counts = [np.bincount(each, minlength=classes.max() + 1) for each in stretches]
    return bool(chi2_contingency(counts).pvalue < UNEVEN_MIX)


def _has_runs(classes: Indices) -> bool:
    by_chance = ((np.bincount(classes) / len(classes)) ** 2).sum()
    repeats = (classes[1:] == classes[:-1]).mean()
    return bool(repeats - by_chance > RUNS_OF_ONE_CLASS * (1 - by_chance))
