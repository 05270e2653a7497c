"""Tells from a data set's layout which task it was made for."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

from fedwild.config.schema import task_names, task_options_type
from fedwild.data.annotated.label_formats import name_of
from fedwild.data.files import Files, is_leftover, open_files
from fedwild.data.formats import is_image, suffix_of
from fedwild.data.options import DataOptions
from fedwild.data.reader import Reader
from fedwild.data.sources import manifest_inside
from fedwild.data.sources.columns import NoLabels
from fedwild.data.sources.manifest import Manifest
from fedwild.errors import InputError
from fedwild.tasks.maps.folders import MASK_NAME
from fedwild.tasks.maps.options import MADE_OF_COLOURS, TargetName

CLASSIFICATION = "classification"
_PREFERRED = ("detection", "multitask", "segmentation", "depth", "pose", "reid", "pointcloud")


def reader_of(task: str) -> Reader:
    """Return what reads the data of the task of this name, with its default options."""
    return task_options_type(task)().reader()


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
