"""Pascal VOC: an XML file for each image, with pixels numbered from 1 and both ends included."""

import math
from xml.etree.ElementTree import Element

from fedwild.data.annotated.frames import declared_size
from fedwild.data.annotated.label_files import is_set, number, read_xml
from fedwild.data.annotated.label_formats import DomainFolder, Format, below_split, folder_of
from fedwild.data.annotated.layout import Paths
from fedwild.data.annotated.shapes import Corners, corners_of, rectangle
from fedwild.data.classes import tidy_name
from fedwild.data.files import Files, Unreadable
from fedwild.tasks.boxes.annotations import (
    Box,
    Marks,
    add_entries,
    beside_images,
    paired_entries,
    split_of_list,
)


def _label_files(paths: Paths) -> Paths:
    xml = [path for path in paths if path.lower().endswith(".xml")]
    apart = [path for path in xml if below_split(path).startswith(("annotations/", "labels/"))]
    return apart or beside_images(paths, ".xml", lambda path: "/" not in below_split(path))


def _fill(folder: DomainFolder, labels: Paths) -> None:
    lists = [
        path
        for path in folder.paths
        if folder_of(folder.inside(path)).lower() in ("imagesets/main", "imagesets", "")
        and split_of_list(path)
    ]
    entries = paired_entries(folder, labels, lists, lambda path: _read(folder.files, path))
    add_entries(folder, entries)


def _read(files: Files, path: str) -> Marks:
    root = read_xml(files, path)
    if root.tag.rpartition("}")[2] != "annotation":
        raise Unreadable(f"its root is <{root.tag}>, and VOC's is <annotation>")
    size = declared_size(root.findtext("{*}size/{*}width"), root.findtext("{*}size/{*}height"))
    return Marks(tuple(map(_box, root.iterfind(".//{*}object"))), size, first_pixel=1)


def _box(element: Element) -> Box:
    if not (name := tidy_name(element.findtext("{*}name") or "")):
        raise Unreadable("an <object> has no <name>")
    difficult = is_set(element.findtext("{*}difficult"))
    return Box(name, *_corners(element), difficult=difficult)


def _corners(element: Element) -> Corners:
    if element.find("{*}robndbox") is not None:  # roLabelImg's: centre, size and radians.
        tags = ("cx", "cy", "w", "h", "angle")
        x, y, width, height, angle = (_number(element, "robndbox", tag) for tag in tags)
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        return corners_of(rectangle(box, math.degrees(angle)))
    sides = ("xmin", "ymin", "xmax", "ymax")
    left, top, right, bottom = (_number(element, "bndbox", tag) for tag in sides)
    if degrees := number(element.findtext("attributes/attribute[name='rotation']/value") or 0):
        return corners_of(rectangle((left, top, right, bottom), degrees))  # CVAT's.
    return left, top, right, bottom


def _number(element: Element, parent: str, tag: str) -> float:
    text = element.findtext(f"{{*}}{parent}/{{*}}{tag}") or ""
    try:
        return float(text)
    except ValueError:
        raise Unreadable(f"an object's <{tag}> must be a number, and is {text[:20]!r}") from None


VOC = Format("VOC", _label_files, "<(ro)?bndbox>", _fill)
