"""COCO JSON, as far as boxes, masks and keypoints share it."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from fedwild.data.annotated.frames import Size, declared_size
from fedwild.data.annotated.label_files import is_set, number, read_json, record, records
from fedwild.data.annotated.label_formats import DomainFolder, below_split, name_of
from fedwild.data.annotated.layout import Paths
from fedwild.data.classes import tidy_name
from fedwild.data.contract import Split
from fedwild.data.files import Unreadable
from fedwild.data.listing import some_of

Record = dict[str, Any]

_PLACES = re.compile(
    r"annotations/[^/]*\.json"
    r"|[^/]*(annotation|instances|keypoints|coco)[^/]*\.json"
    r"|(result|labels|train|val|valid|test)[0-9]*\.json"
)
_OTHER_TASKS = ("captions", "image_info", "panoptic", "stuff")


class Photo(NamedTuple):
    """An image, and each of its annotations with that annotation's category."""

    path: str
    split: Split | None
    size: Size | None
    objects: list[tuple[Record, Record]]


class Document(NamedTuple):
    """One file's content. Every category has a tidy `name`."""

    categories: list[Record]
    photos: list[Photo]


def json_files(paths: Paths, preferred: str) -> list[str]:
    """Return the files that may be COCO's: those with this word in their name, if there are any."""
    found = [
        path
        for path in paths
        if _PLACES.fullmatch(below_split(path)) and not name_of(path).startswith(_OTHER_TASKS)
    ]
    return [path for path in found if preferred in name_of(path).lower()] or found


def instance_files(paths: Paths) -> Paths:
    """Return the files that may hold boxes and outlines."""
    return [p for p in json_files(paths, "instances") if "keypoints" not in name_of(p).lower()]


def is_from_cvat(annotation: Record) -> bool:
    """CVAT gives every annotation `attributes`, which COCO's own lack."""
    return isinstance(annotation.get("attributes"), dict)


def is_crowd(annotation: Record) -> bool:
    """CVAT sets `iscrowd` on whatever was painted with its brush, to announce the run lengths."""
    if is_from_cvat(annotation) and isinstance(annotation.get("segmentation"), dict):
        return any(is_set(annotation["attributes"].get(key)) for key in ("is_crowd", "iscrowd"))
    return is_set(annotation.get("iscrowd"))


def rotation_of(annotation: Record) -> float:
    """Return the degrees by which `bbox` is to be turned. That of a brushed mask already fits."""
    degrees = record(annotation.get("attributes")).get("rotation") or annotation.get("rotation")
    return 0 if isinstance(annotation.get("segmentation"), dict) else number(degrees or 0)


def read_documents(folder: DomainFolder, paths: Paths) -> Iterator[Document]:
    """Yield the content of those files that are COCO's."""
    for path in paths:
        with folder.relying_on(path):
            content = record(read_json(folder.files, path))
            if "images" in content or "annotations" in content:
                yield _document(folder, path, content)
            else:
                folder.used.remove(path)


def _document(folder: DomainFolder, source: str, content: Record) -> Document:
    images, categories = _by_id(content, "images"), _by_id(content, "categories")
    for key, category in categories.items():
        if not (name := tidy_name(str(category.get("name") or ""))):
            folder.fault(source, f"category {key} has no name; called by its id")
        category["name"] = name or key
    objects: dict[str, list[tuple[Record, Record]]] = {key: [] for key in images}
    unknown: dict[str, Counter[str]] = {"image": Counter(), "category": Counter()}
    for each in records(content.get("annotations"), "'annotations'"):
        if (owner := _id(each.get("image_id"))) not in images:
            unknown["image"][owner] += 1
        elif (kind := _id(each.get("category_id"))) not in categories:
            unknown["category"][kind] += 1
        else:
            objects[owner].append((each, categories[kind]))
    for what, ids in unknown.items():
        if ids:
            folder.fault(source, f"unknown {what} id {some_of(ids)}; {ids.total():,} dropped")
    photos = []
    for key, image in images.items():
        name = str(image.get("file_name") or image.get("coco_url") or f"image {key}")
        if path := folder.find_image(name, source):
            split = folder.split_of_labels(source) or folder.split_of(path)
            size = declared_size(image.get("width"), image.get("height"))
            photos.append(Photo(path, split, size, objects[key]))
    return Document(list(categories.values()), photos)


def _by_id(content: Record, part: str) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for each in records(content.get(part), f"'{part}'"):
        if each.get("id") is None:
            raise Unreadable(f"one of its {part} has no id")
        if found.setdefault(_id(each["id"]), each) != each:
            raise Unreadable(f"two of its {part} have the id {each['id']}")
    return found


def _id(value: Any) -> str:
    """Converters write one id as 7, 7.0 and '7'."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()
