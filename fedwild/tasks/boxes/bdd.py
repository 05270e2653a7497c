"""BDD100K: a JSON list of frames, with pixels numbered from 0 and both ends included."""

import re
from collections.abc import Iterator
from typing import Any

from fedwild.data.annotated.frames import declared_size
from fedwild.data.annotated.label_files import is_set, number, read_json, record, records
from fedwild.data.annotated.label_formats import DomainFolder, Format, below_split, name_of
from fedwild.data.annotated.layout import Paths
from fedwild.data.classes import tidy_name
from fedwild.data.files import Unreadable
from fedwild.data.listing import Entry
from fedwild.tasks.boxes.annotations import Box, Marks, add_entries

ATTRIBUTES = ("weather", "scene", "timeofday")
UNDEFINED = "undefined"
"""BDD100K's own word for an attribute that is not known."""

_PLACES = re.compile(r"((labels|annotations)/)?(det_20/)?[^/]*\.json")
_OFFICIAL_FILES = ("det_", "bdd100k_labels_images")
# The files state no size. The name tells BDD100K's own frames, so that shrunk copies still fit.
_OFFICIAL_FRAME = re.compile(r"[0-9a-f]{8}-[0-9a-f]{8}\.jpg")
_OFFICIAL_SIZE = (1280.0, 720.0)


def _label_files(paths: Paths) -> Paths:
    found = [path for path in paths if _PLACES.fullmatch(below_split(path))]
    official = [path for path in found if name_of(path).startswith(_OFFICIAL_FILES)]
    newer = [path for path in official if name_of(path).startswith("det_")]
    return newer or official or [p for p in found if below_split(p).startswith("labels/")]


def _fill(folder: DomainFolder, labels: Paths) -> None:
    add_entries(folder, [entry for path in labels for entry in _read(folder, path)])
    if folder.domain.entries:
        folder.listing.attributes = ATTRIBUTES


def _read(folder: DomainFolder, source: str) -> Iterator[Entry]:
    with folder.relying_on(source):
        content = read_json(folder.files, source)
        frames = content.get("frames") if isinstance(content, dict) else content
        for frame in records(frames, "its frames"):
            if not (name := frame.get("name")):
                raise Unreadable("a frame has no name")
            if path := folder.find_image(str(name), source, usual_folder="100k"):
                split = folder.split_of_labels(source) or folder.split_of(path)
                given = record(frame.get("attributes"))
                values = tuple(tidy_name(str(given.get(key) or UNDEFINED)) for key in ATTRIBUTES)
                yield Entry(path, "", split, attributes=values, details=_marks(frame, path))


def _marks(frame: dict[str, Any], path: str) -> Marks:
    stated = record(frame.get("size"))
    size = declared_size(stated.get("width"), stated.get("height"))
    if size is None and _OFFICIAL_FRAME.fullmatch(name_of(path)):
        size = _OFFICIAL_SIZE
    # Lanes and drivable areas are labels too, without a box.
    boxed = [each for each in records(frame.get("labels"), "'labels'") if each.get("box2d")]
    return Marks(tuple(map(_box, boxed)), size, first_pixel=0)


def _box(label: dict[str, Any]) -> Box:
    if not (name := tidy_name(str(label.get("category") or ""))):
        raise Unreadable("a label has no category")
    corners = record(label["box2d"])
    left, top, right, bottom = (number(corners.get(key)) for key in ("x1", "y1", "x2", "y2"))
    return Box(name, left, top, right, bottom, is_set(record(label.get("attributes")).get("crowd")))


BDD = Format("BDD100K", _label_files, r'"box2d"\s*:', _fill)
