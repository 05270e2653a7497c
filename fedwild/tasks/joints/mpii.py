"""MPII Human Pose: the official MATLAB file, and the JSON that most pose code converts it to."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fedwild.data.annotated.label_files import is_set, number, numbers, read_json, read_mat, record
from fedwild.data.annotated.label_formats import DomainFolder, Format, name_of
from fedwild.data.annotated.layout import Paths
from fedwild.data.cache import build_once, short_hash
from fedwild.data.files import Files, Unreadable
from fedwild.tasks.joints.people import Person, Sighting, add_people, joint_at_pixel

NAMES = (
    *("right_ankle", "right_knee", "right_hip", "left_hip", "left_knee", "left_ankle"),
    *("pelvis", "thorax", "neck", "head_top"),
    *("right_wrist", "right_elbow", "right_shoulder", "left_shoulder", "left_elbow", "left_wrist"),
)
_MAT_PLACES = re.compile(r"((annot|annotations|mpii_human_pose\w*)/)?mpii_human_pose[^/]*\.mat")
_JSON_PLACES = re.compile(r"(annot(ations)?/[^/]*|mpii[^/]*|train|val|valid|trainval|test)\.json")
_PIXELS_PER_SCALE = 200
_CENTRE_DROP = 15  # The given centre lies high in the body, so a crop around it loses the feet.
_HEAD_SHARE = 0.6  # Of the head box's diagonal, as in MPII's own PCKh.

Row = dict[str, Any]
"""A person, in the JSON's form."""


def _mat_files(paths: Paths) -> Paths:
    return [path for path in paths if _MAT_PLACES.fullmatch(path.lower())][:1]


def _json_files(paths: Paths) -> Paths:
    found = [path for path in paths if _JSON_PLACES.fullmatch(path.lower())]
    parts = [path for path in found if "trainval" not in name_of(path)]
    return parts if any("train" in name_of(path) for path in parts) else found


def _fill_from_json(folder: DomainFolder, labels: Paths) -> None:
    sightings: list[Sighting] = []
    for source in labels:
        with folder.relying_on(source):
            rows = read_json(folder.files, source)
            if isinstance(rows, list) and any("center" in record(row) for row in rows):
                sightings += _sightings(folder, source, rows)
    add_people(folder, NAMES, sightings)


def _fill_from_mat(folder: DomainFolder, labels: Paths) -> None:
    [source], files = labels, folder.files

    def convert(target: Path) -> None:
        (target / "people.json").write_text(json.dumps(list(_rows_of_mat(files, source))))

    # SciPy takes many seconds over the official file, and a site lists its data for each message.
    key = short_hash(str(files.location), source, files.stamp(source))
    with folder.relying_on(source):
        converted = build_once(folder.cache_dir / "mpii" / f"{key:016x}", convert, folder.cache_dir)
        rows = json.loads((converted / "people.json").read_bytes())
        add_people(folder, NAMES, _sightings(folder, source, rows))


def _sightings(folder: DomainFolder, source: str, rows: list[Any]) -> Iterator[Sighting]:
    paths: dict[str, str | None] = {}
    for row in map(record, rows):
        if not (name := str(row.get("image") or "")):
            raise Unreadable("a person has no 'image'")
        if name not in paths:
            paths[name] = folder.find_image(name, source)
        if path := paths[name]:
            try:
                yield path, folder.split_of_labels(source), _person(row)
            except Unreadable as error:
                folder.fault(path, f"{error}; left out")


def _person(row: Row) -> Person:
    points = row.get("joints") or [[-1, -1]] * len(NAMES)
    flags = row.get("joints_vis") or [1] * len(NAMES)
    if not all(isinstance(each, list) and len(each) == len(NAMES) for each in (points, flags)):
        raise Unreadable(f"a person's joints or joints_vis are not {len(NAMES)}")
    joints = tuple(
        joint_at_pixel(name, x, y, first_pixel=1)
        for name, (x, y), flag in zip(NAMES, (numbers(p, 2) for p in points), flags, strict=True)
        if is_set(flag) and (x, y) != (-1, -1)
    )
    (x, y), scale = numbers(row.get("center"), 2), number(row.get("scale"))
    y, half = y + _CENTRE_DROP * scale, _PIXELS_PER_SCALE * scale / 2
    left, top, right, bottom = numbers(row.get("headbox"), 4)
    head = _HEAD_SHARE * math.hypot(right - left, bottom - top)
    box = x - half, y - half, x + half, y + half
    return Person(joints, box, head_size=head if math.isfinite(head) else 0.0)


def _rows_of_mat(files: Files, path: str) -> Iterator[Row]:
    release = _struct(read_mat(files, path, "RELEASE", simplify=True))
    if "annolist" not in release:
        raise Unreadable("RELEASE has no annolist")
    for photo in _structs(release["annolist"]):
        name = str(_struct(photo.get("image")).get("name", ""))
        for person in _structs(photo.get("annorect")):
            points = _structs(_struct(person.get("annopoints")).get("point"))
            by_id = {_scalar(point.get("id")): _fields(point, "x", "y") for point in points}
            yield {
                "image": name,
                "joints": [by_id.get(index, [-1, -1]) for index in range(len(NAMES))],
                "center": _fields(_struct(person.get("objpos")), "x", "y"),
                "scale": _scalar(person.get("scale")),
                "headbox": _fields(person, "x1", "y1", "x2", "y2"),
            }


def _structs(value: Any) -> list[Row]:
    """SciPy gives a struct array as a list, as its only struct, or as an empty array."""
    is_several = isinstance(value, list) or getattr(value, "ndim", 0) > 0
    return [struct for each in (value if is_several else [value]) if (struct := _struct(each))]


def _struct(value: Any) -> Row:
    return vars(value) if hasattr(value, "_fieldnames") else record(value)


def _fields(struct: Row, *names: str) -> list[float]:
    return [_scalar(struct.get(name)) for name in names]


def _scalar(value: Any) -> float:
    return math.nan if getattr(value, "ndim", 0) else number(value)


MPII_MAT = Format("MPII", _mat_files, "", _fill_from_mat)
MPII_JSON = Format("MPII JSON", _json_files, r'"joints_vis"\s*:', _fill_from_json)
