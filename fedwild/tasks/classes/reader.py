"""Images with one class each, from class folders, manifests, presets or the hub."""

import re
from dataclasses import dataclass
from pathlib import Path

from fedwild.data.classes import class_key
from fedwild.data.formats import suffix_of
from fedwild.data.listing import Listing, some_of
from fedwild.data.reader import Reader
from fedwild.data.sources import list_source
from fedwild.data.sources.folders import folder_of_masks
from fedwild.errors import InputError
from fedwild.tasks.recognition import tasks_that_fit

_IMAGE_FOLDER = re.compile(
    r"(jpeg)?images(t[rs])?|imgs?|img_dir|rgb|leftimg8bit|(train|val|valid|test)\d*"
)
_SURELY_NO_CLASS = re.compile(r"(jpeg)?images(t[rs])?|imgs|img_dir|(train|val|test)[0-9]{4}")
_ANNOTATION_SUFFIXES = frozenset({"xml", "json", "txt", "mat", "npy", "xyz", "off", "ply"})
_CAMERA_IN_NAME = re.compile(r"[0-9]_c(am)?[0-9]", re.IGNORECASE)


@dataclass(frozen=True)
class LabelledImages(Reader):
    """Classification's reader. As the default task's, it is also what meets other tasks' data."""

    layout = "<class>/<image>"
    labels_images = decodes_in_threads = True
    least_classes = 2

    def list(self, source: str | Path, cache_dir: Path, own_domain: str | None = None) -> Listing:
        try:
            listing = list_source(source, cache_dir, own_domain, self.options)
        except InputError as error:
            if advice := _other_task(source):
                raise InputError(f"{error} {advice}") from None
            raise
        labels = {e.label for domain in listing.domains.values() for e in domain.entries}
        if _is_suspect(listing, labels) and (advice := _other_task(source)):
            if _are_no_classes(labels):
                raise InputError(
                    f"task=classification would take the folders {some_of(sorted(labels))} of "
                    f"{listing.files.location} for classes. {advice}"
                )
            listing.notes.append(f"The folders were read as classes. {advice}")
        if self.options.checks_layout and (name := folder_of_masks(listing)):
            raise InputError(
                f"The class '{name}' of {listing.files.location} seems to be masks. For "
                "task=segmentation, call the folders images and masks. If it is a class, rename it."
            )
        return listing


@dataclass(frozen=True)
class AnyImages(LabelledImages):
    """The same layouts, in which no image need have a class."""

    layout = "<class>/<image> or unlabelled/<image>"
    least_classes = 0


LABELLED_IMAGES = LabelledImages()


def _is_suspect(listing: Listing, labels: set[str]) -> bool:
    """Spare plain class folders the other readers' closer look."""
    folders = map(class_key, [*labels, *listing.domains])
    firsts = (entry.path for domain in listing.domains.values() for entry in domain.entries[:10])
    others = [
        suffix for suffix in map(suffix_of, listing.ignored) if suffix in _ANNOTATION_SUFFIXES
    ]
    return (
        any(map(_IMAGE_FOLDER.fullmatch, folders))
        or others not in ([], ["txt"])  # A lone text file is a README.
        or any(map(_CAMERA_IN_NAME.search, firsts))
    )


def _are_no_classes(labels: set[str]) -> bool:
    """Say whether the folders that hold the images are those of an annotated layout."""
    keys = set(map(class_key, labels))
    return any(map(_SURELY_NO_CLASS.fullmatch, keys)) or all(map(_IMAGE_FOLDER.fullmatch, keys))


def _other_task(source: str | Path) -> str:
    try:
        tasks = tasks_that_fit(source)
    except InputError:
        return ""
    choices = " or ".join(f"task={name}" for name in tasks[:3])
    return f"The data has another task's layout: set {choices}." if tasks else ""
