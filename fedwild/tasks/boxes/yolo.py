"""YOLO: a text file for each image, with a line `class x y width height` in shares of the image."""

import re
from typing import NamedTuple

import numpy as np

from fedwild.data.annotated.label_files import number, read_text, read_yaml, record
from fedwild.data.annotated.label_formats import DomainFolder, Format, below_split, name_of
from fedwild.data.annotated.layout import Paths
from fedwild.data.classes import tidy_name
from fedwild.data.files import Unreadable
from fedwild.data.formats import suffix_of
from fedwild.tasks.boxes.annotations import (
    Box,
    Marks,
    add_entries,
    beside_images,
    paired_entries,
    split_of_list,
)

_NAME_LISTS = ("classes.txt", "obj.names", "_darknet.labels")
_SHARED_NAMES = ("data.yaml", "dataset.yaml", *_NAME_LISTS)
_DARKNET_PLACE = re.compile(r"(obj(_\w+_data)?/)?[^/]*")
_LARGEST_SHARE = 2
"""A box may overhang the image, but a line with a value above this is in pixels."""


class _Names(NamedTuple):
    """The class of each number. If there are none, the numbers are the names."""

    by_number: dict[int, str]
    with_keypoints: bool = False


def _label_files(paths: Paths) -> Paths:
    texts = [path for path in paths if suffix_of(path) == "txt"]
    apart = [path for path in texts if below_split(path).startswith("labels/")]
    found = apart or beside_images(
        paths, ".txt", lambda path: bool(_DARKNET_PLACE.fullmatch(below_split(path)))
    )
    return [p for p in found if name_of(p).lower() not in _NAME_LISTS]


def _fill(folder: DomainFolder, labels: Paths) -> None:
    names = _find_names(folder)
    stems = {path.rpartition(".")[0] for path in folder.images}
    on_top = [path for path in folder.paths if "/" not in folder.inside(path)]
    lists = [p for p in on_top if split_of_list(p) and p.rpartition(".")[0] not in stems]
    labels = [path for path in labels if path not in lists]
    folder.domain.classes.update(names.by_number.values())
    add_entries(folder, paired_entries(folder, labels, lists, lambda p: _read(folder, p, names)))


def _find_names(folder: DomainFolder) -> _Names:
    """Look in the domain's folder, and then in those above it."""
    own = [path for path in folder.paths if suffix_of(path) in ("yaml", "yml")]
    own += [p for p in folder.paths if name_of(p).lower() in _NAME_LISTS or p.endswith(".names")]
    parts = folder.prefix.split("/")[:-1]
    above = [[*parts[:n], name] for n in reversed(range(len(parts))) for name in _SHARED_NAMES]
    for path in (*own, *filter(folder.files.stamp, map("/".join, above))):
        with folder.relying_on(path):
            names = _read_names(folder, path)
        if names.by_number:
            return names
    folder.note("classes are numbers, as no data.yaml or classes.txt names them.")
    return _Names({})


def _read_names(folder: DomainFolder, path: str) -> _Names:
    if suffix_of(path) not in ("yaml", "yml"):
        lines = map(tidy_name, read_text(folder.files, path).splitlines())
        return _Names(dict(enumerate(filter(None, lines))))
    content = record(read_yaml(folder.files, path))
    names = content.get("names", {})
    numbered = dict(enumerate(names)) if isinstance(names, list) else names
    if not isinstance(numbered, dict) or not all(
        number(key).is_integer() and isinstance(name, str) and tidy_name(name)
        for key, name in numbered.items()
    ):
        raise Unreadable("'names' must be a list of names, or give a name to each number")
    by_number = {int(number(key)): tidy_name(name) for key, name in numbered.items()}
    return _Names(by_number, "kpt_shape" in content)


def _read(folder: DomainFolder, path: str, names: _Names) -> Marks:
    lines = [line.partition("#")[0].split() for line in read_text(folder.files, path).splitlines()]
    rows = [_row(words, n, names.with_keypoints) for n, words in enumerate(lines, 1) if words]
    in_pixels = _in_pixels([values for _, values in rows])
    if in_pixels:
        folder.fault(path, "values are in pixels, not shares; read as pixels")
    boxes = []
    for index, values in rows:
        if name := names.by_number.get(index) if names.by_number else str(index):
            boxes.append(Box(name, *_corners(values), False))
        else:
            folder.fault(path, f"class {index} has no name; its box is dropped")
    return Marks(tuple(boxes), in_shares=not in_pixels)


def _row(words: list[str], line: int, with_keypoints: bool) -> tuple[int, list[float]]:
    try:
        index, *values = map(float, words[:5] if with_keypoints else words)
    except ValueError:
        raise Unreadable(
            f"line {line} must be numbers with decimal points and spaces between them, "
            f"and is {' '.join(words)[:60]!r}"
        ) from None
    if not index.is_integer() or index < 0:
        raise Unreadable(f"line {line} begins with {words[0][:20]}, which is no class number")
    if len(values) < 4 or len(values) % 2:
        raise Unreadable(
            f"line {line} has {len(words)} values; write class x y width height, or a polygon"
        )
    return int(index), values


def _in_pixels(rows: list[list[float]]) -> bool:
    sound = [row for row in rows if np.isfinite(row).all() and any(row)]
    large = [max(row) > _LARGEST_SHARE for row in sound]
    if not any(large):
        return False
    if not all(large):
        raise Unreadable("some lines are in pixels and some in shares; use shares")
    if any(min(_corners(row)) < -1 for row in sound):
        raise Unreadable(
            "values are in pixels and look like corners; use centre and size in shares"
        )
    return True


def _corners(values: list[float]) -> tuple[float, float, float, float]:
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    polygon = np.reshape(values, (-1, 2))
    (left, top), (right, bottom) = polygon.min(axis=0).tolist(), polygon.max(axis=0).tolist()
    return left, top, right, bottom


YOLO = Format("YOLO", _label_files, r"\A\s*\d+([ \t]+[-+.\deE]+){4}", _fill)
