"""Formats with a label file for each image: which goes with which, and in what split."""

from collections import Counter
from collections.abc import Callable, Iterator

from fedwild.data.contract import Split
from fedwild.data.files import Unreadable
from fedwild.data.files.names import loosely
from fedwild.data.listing import Entry, some_of, split_named
from fedwild.data.readers.boxes.entries import PRECEDENCE
from fedwild.data.readers.boxes.marks import Marks
from fedwild.data.readers.label_files import read_text
from fedwild.data.readers.label_formats import DomainFolder, folder_of, name_of
from fedwild.data.readers.layout import Paths

_ROLES = ("images", "jpegimages", "labels", "annotations")


def paired_entries(
    folder: DomainFolder, labels: Paths, lists: Paths, read: Callable[[str], Marks]
) -> Iterator[Entry]:
    """Yield each image with what `read` makes of its label file. `lists` are like train.txt."""
    label_of = {_key(folder.inside(path)): path for path in labels}
    keys = {path: _key(folder.inside(path)) for path in folder.images}
    sharing, listed = Counter(keys.values()), _listed_splits(folder, lists, keys)
    folder.used.update(labels)
    for key in sorted(label_of.keys() - sharing.keys()):
        folder.leave_out(label_of[key], "a label file without an image")
    unlisted = []
    for path, key in keys.items():
        label = label_of.get(key)
        if label and sharing[key] > 1:
            folder.leave_out(path, f"{label} could be another image's; rename one of them")
            continue
        split = folder.split_of(path) or listed.get(path)
        if listed and label and not split:
            unlisted.append(path)
        try:
            yield Entry(path, "", split, details=read(label) if label else None)
        except Unreadable as error:
            folder.leave_out(path, f"{label}: {error}")
    if unlisted:
        folder.note(f"images that no split lists count as training images: {some_of(unlisted)}.")


def beside_images(paths: Paths, suffix: str, in_place: Callable[[str], bool]) -> list[str]:
    """Return the files with this suffix that lie among images, in a folder that is `in_place`."""
    found = [path for path in paths if path.lower().endswith(suffix) and in_place(path)]
    if not found:
        return []
    pictures = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
    stems = {path.rpartition(".")[0] for path in paths if path.lower().endswith(pictures)}
    folders = {folder_of(path) for path in found if path[: -len(suffix)] in stems}
    return [path for path in found if folder_of(path) in folders]


def split_of_list(path: str) -> Split | None:
    """Return the split that a file such as val.txt lists. What trainval.txt adds is training."""
    stem, _, suffix = name_of(path).lower().rpartition(".")
    stem = stem.removeprefix("autosplit_").rstrip("0123456789")
    return split_named(stem.replace("trainval", "train")) if suffix == "txt" else None


def _key(path: str) -> str:
    """Return what an image's path and its label file's have in common."""
    *folders, name = loosely(path).split("/")
    return "/".join([*(f for f in folders if f not in _ROLES), name.rpartition(".")[0] or name])


def _listed_splits(
    folder: DomainFolder, lists: Paths, keys: dict[str, str]
) -> dict[str, Split | None]:
    """Return the split of each image that a list names, by its path, its file or its stem."""
    if not lists:
        return {}
    called: dict[str, set[str]] = {}
    for image, key in keys.items():
        for name in (key, name_of(key), loosely(name_of(image))):
            called.setdefault(name, set()).add(image)
    splits: dict[str, Split | None] = {}
    for path in sorted(lists, key=lambda path: PRECEDENCE.index(split_of_list(path))):
        names, split = _read_list(folder, path), split_of_list(path)
        if unknown := sorted(names - called.keys()):
            folder.fault(path, f"lists what is no image; skipped: {some_of(unknown)}")
        images = {image for name in names for image in called.get(name, ())}
        if twice := sorted(images & splits.keys()) if split == "test" else []:
            folder.fault(path, f"shares images with another list; kept in test: {some_of(twice)}")
        splits |= dict.fromkeys(images, split)
    return splits


def _read_list(folder: DomainFolder, path: str) -> set[str]:
    with folder.relying_on(path):
        lines = read_text(folder.files, path).replace("\\", "/").splitlines()
    return {loosely(name_of(line) if "." in name_of(line) else line) for line in lines} - {""}
