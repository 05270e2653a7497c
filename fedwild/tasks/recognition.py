"""Tells from a data set's layout which task it was made for.

Without `task=` or `--task`, the task is recognised from the layout. If several fit, the order of
preference is `segmentation3d`, `detection`, `multitask`, `segmentation`, `depth`, `pose`, `reid`
and `pointcloud`, and `fedwild inspect` names the others. Where none does, the table's labels decide
between `classification`, `multilabel` and `regression`.

NIfTI files in class folders give `classification3d`, and so does a manifest of NIfTI files or of
series' folders. DICOM files in class folders are 2D images, unless you set that task.

A run of `task=classification` on another task's layout names the right task. It stops if a folder
such as `images` would become a class, and otherwise warns.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from statistics import median
from typing import get_args

from fedwild.config.schema import task_names, task_options_type
from fedwild.config.sections import MIN_IMAGES
from fedwild.data.annotated.label_formats import name_of
from fedwild.data.cache import cache_root
from fedwild.data.files import Files, is_leftover, open_files
from fedwild.data.formats import is_image, is_volume, suffix_of
from fedwild.data.groups import title_key
from fedwild.data.listing import Listing
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.sources import manifest_inside
from fedwild.data.sources.columns import NoLabels
from fedwild.data.sources.manifest import Manifest
from fedwild.data.sources.targets import QUANTITY_TITLE, UnclearBlanks, measurements
from fedwild.data.volumes.cases import files_in, sources_among
from fedwild.errors import InputError
from fedwild.tasks.maps.folders import MASK_NAME
from fedwild.tasks.maps.options import MADE_OF_COLOURS, TargetName
from fedwild.tasks.volumes.options import CLASSIFICATION_3D, SEGMENTATION_3D

CLASSIFICATION, MULTILABEL, REGRESSION = "classification", "multilabel", "regression"
MOST_GRADES = 12
_ROWS_SAMPLED = 5
_PREFERRED = (
    SEGMENTATION_3D,
    *("detection", "multitask", "segmentation", "depth", "pose", "reid", "pointcloud"),
)


def reader_of(task: str) -> Reader:
    """Return what reads the data of the task of this name, with its default options."""
    return task_options_type(task)().reader()


def task_of(source: str, options: DataOptions, cache: Path | None = None) -> str:
    """Return the task that the data was made for. Where that is unclear, it is classification."""
    if not Path(source).expanduser().exists():
        return CLASSIFICATION

    def listed(task: str) -> Listing | InputError:
        try:
            return reader_of(task).using(options).list(source, cache or cache_root())
        except InputError as error:
            return error

    # A table that is clearly a task's, but for some cells, gets that task's message about them.
    if isinstance(classes := listed(CLASSIFICATION), Listing):
        return _task_of_classes(source, classes)
    if fitting := tasks_that_fit(source):
        return fitting[0]
    findings = listed(MULTILABEL)
    if isinstance(findings, UnclearBlanks) or (
        isinstance(findings, Listing) and _has_several_labels(findings)
    ):
        return MULTILABEL
    if not isinstance(values := listed(REGRESSION), Listing):
        has_only_numbers = isinstance(classes, NoLabels) and not isinstance(values, NoLabels)
        return REGRESSION if has_only_numbers else CLASSIFICATION
    numbers = [entry.details for each in values.domains.values() for entry in each.entries]
    return REGRESSION if _is_quantity(values.label_title, numbers) else CLASSIFICATION


def _task_of_classes(source: str, classes: Listing) -> str:
    """Return the task of data that can be listed as classes."""
    labels = [entry.label for each in classes.domains.values() for entry in each.entries]
    # A folder of DICOM slices is listed as a class, though it may be one volume.
    listed_paths = (entry.path for each in classes.domains.values() for entry in each.entries)
    paths = chain(listed_paths, (problem.path for problem in classes.problems))
    is_doubtful = len(set(labels)) < 2 or any(map(is_volume, paths))
    if SEGMENTATION_3D in (fitting := tasks_that_fit(source) if is_doubtful else []):
        return SEGMENTATION_3D
    if _are_people(source, classes, labels):
        return "reid"
    numbers = measurements(labels) if classes.label_title else []
    is_quantity = 3 * len(numbers) > len(labels) and _is_quantity(classes.label_title, numbers)
    if is_quantity:
        return REGRESSION
    is_3d = CLASSIFICATION_3D in fitting or (classes.label_title and _names_volumes(classes))
    return CLASSIFICATION_3D if is_3d else CLASSIFICATION


def _names_volumes(listing: Listing) -> bool:
    """Say whether most of a table's rows name files of volumes, or folders of slices."""
    paths = [entry.path for each in listing.domains.values() for entry in each.entries]
    sample, inside = paths[:: len(paths) // _ROWS_SAMPLED + 1], files_in(listing.files)
    volumes = [
        each for each in sample if is_volume(each) or sources_among(listing.files, inside(each))
    ]
    return 2 * len(volumes) > len(sample)


def _are_people(source: str, classes: Listing, labels: Sequence[str]) -> bool:
    """Folders of a few images each, whose names give their cameras, are no classes."""
    is_sparse = bool(labels) and median(Counter(labels).values()) < MIN_IMAGES
    return is_sparse and not classes.label_title and "reid" in tasks_that_fit(source)


def _has_several_labels(listing: Listing) -> bool:
    """One or two such rows among many are more likely slips in a table of classes."""
    found = [entry.details for each in listing.domains.values() for entry in each.entries]
    columns = max(len(each.present) + len(each.absent or ()) for each in found)
    unlike_a_class = sum(
        len(each.present) > 1
        or (each.absent is not None and (len(each.present), len(each.absent)) != (1, columns - 1))
        for each in found
    )
    return columns > 1 and unlike_a_class >= max(2, len(found) / 50)


def _is_quantity(title: str, numbers: Sequence[float]) -> bool:
    """Classes are often numbered, from 0 or 1 and without gaps, or with many images of each."""
    counts = Counter(numbers)
    if not title or len(counts) <= MOST_GRADES:
        return False
    if QUANTITY_TITLE.fullmatch(title_key(title)) or any(n % 1 for n in counts):
        return True
    is_numbering = min(counts) in (0, 1) and max(counts) - min(counts) + 1 == len(counts)
    is_named_a_class = title_key(title).startswith(("class", "categ"))
    return not (is_numbering or is_named_a_class) and median(counts.values()) < MIN_IMAGES


def tasks_that_fit(source: str | Path) -> list[str]:
    """Return the tasks whose layout a folder or a zip has, the likeliest first.

    Classification is never among them, nor are the tasks that need nothing but images.
    """
    location = Path(source).expanduser().absolute()
    if not _is_folder_or_zip(location):
        return []
    files = open_files(location)
    paths = [path for path in files.walk() if not path.endswith("/") and not is_leftover(path)]
    manifest = manifest_inside(files, paths)
    names = dict.fromkeys([*_PREFERRED, *task_names()])
    unfit = _ruled_out(files, paths)
    fitting = [n for n in names if n not in unfit and reader_of(n).recognises(files, paths)]
    if of_volumes := [name for name in (CLASSIFICATION_3D, SEGMENTATION_3D) if name in fitting]:
        return of_volumes[:1]
    return [] if fitting and manifest and _gives_labels(files, manifest) else fitting


def _gives_labels(files: Files, manifest: str) -> bool:
    """Beside boxes or masks, a manifest may give only patients and splits."""
    try:
        Manifest(files, manifest, DataOptions()).columns.labels()
    except InputError as error:
        return not isinstance(error, NoLabels)
    return True


def _ruled_out(files: Files, paths: Sequence[str]) -> set[str]:
    """Spare large class folders the readers' closer look, by one file of each kind in each."""
    samples = [*{(path.rpartition("/")[0], suffix_of(path)): path for path in paths}.values()]
    unfit = set(MADE_OF_COLOURS)
    if not reader_of("autoencoder").recognises(files, samples):
        unfit |= {*get_args(TargetName), "multitask"} - {"segmentation"}
    if all(is_image(files, path) for path in samples):
        unfit |= {"detection", "pose"}
        if "depth" in unfit and not any(map(MASK_NAME.fullmatch, map(name_of, paths))):
            unfit.add("segmentation")
    return unfit


def _is_folder_or_zip(location: Path) -> bool:
    try:
        return location.is_dir() or (location.is_file() and suffix_of(location.name) == "zip")
    except OSError:
        return False  # Listing it says what is wrong with the path.
