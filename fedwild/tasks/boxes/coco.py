"""COCO's instances: a box is `[left, top, width, height]` in pixels."""

from fedwild.data.annotated.coco import Record, json_files, read_documents
from fedwild.data.annotated.label_files import is_set, numbers
from fedwild.data.annotated.label_formats import DomainFolder, Format, name_of
from fedwild.data.annotated.layout import Paths
from fedwild.data.listing import Entry
from fedwild.tasks.boxes.annotations import Box, Marks, add_entries


def _label_files(paths: Paths) -> Paths:
    return [p for p in json_files(paths, "instances") if "keypoints" not in name_of(p).lower()]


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
    add_entries(folder, entries)


def _box(annotation: Record, category: Record) -> Box:
    left, top, width, height = numbers(annotation.get("bbox"), 4)
    crowd = is_set(annotation.get("iscrowd"))
    return Box(category["name"], left, top, left + width, top + height, crowd)


COCO = Format("COCO", _label_files, r'"bbox"\s*:', _fill)
