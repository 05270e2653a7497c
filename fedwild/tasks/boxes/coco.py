"""COCO's instances: a box is `[left, top, width, height]` in pixels."""

from fedwild.data.annotated.coco import (
    Record,
    instance_files,
    is_crowd,
    read_documents,
    rotation_of,
)
from fedwild.data.annotated.label_files import numbers
from fedwild.data.annotated.label_formats import DomainFolder, Format
from fedwild.data.annotated.layout import Paths
from fedwild.data.annotated.shapes import corners_of, rectangle
from fedwild.data.listing import Entry, some_of
from fedwild.errors import InputError
from fedwild.tasks.boxes.annotations import Box, Marks, add_entries


def _fill(folder: DomainFolder, labels: Paths) -> None:
    entries = []
    for categories, photos in read_documents(folder, labels):
        # Roboflow lists the project's name as a category above the real ones.
        parents = {
            str(each.get("supercategory"))
            for each in categories
            if each.get("supercategory") != each["name"]
        }
        folder.domain.classes.update({each["name"] for each in categories} - parents)
        for path, split, size, objects in photos:
            boxes = tuple(_box(each, category) for each, category in objects)
            entries.append(Entry(path, "", split, details=Marks(boxes, size)))
    found = [box for entry in entries for box in entry.details.boxes]
    if found and all(box.crowd for box in found):
        raise InputError(
            f"Every object in {some_of(labels)} has iscrowd 1, so none would be trained on or "
            "scored. Set iscrowd to 0 for those that are single objects."
        )
    add_entries(folder, entries)


def _box(annotation: Record, category: Record) -> Box:
    left, top, width, height = numbers(annotation.get("bbox"), 4)
    corners = left, top, left + width, top + height
    if degrees := rotation_of(annotation):
        corners = corners_of(rectangle(corners, degrees))
    return Box(category["name"], *corners, is_crowd(annotation))


COCO = Format("COCO", instance_files, r'"bbox"\s*:', _fill)
