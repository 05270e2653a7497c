"""Writes predicted boxes in the formats that annotation tools read, and that FedWild trains on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from fedwild.text import printable


class Boxed(NamedTuple):
    """An upright image's file name and size, and its prediction's `boxes`."""

    name: str
    width: int
    height: int
    boxes: Sequence[Mapping[str, Any]]


def as_yolo(image: Boxed, classes: Sequence[str]) -> str:
    """Return a line for each box: its class, and its centre and size as shares of the image."""
    lines = []
    for each in image.boxes:
        left, top, right, bottom = each["box"]
        across = (left + right) / 2 / image.width, (right - left) / image.width
        down = (top + bottom) / 2 / image.height, (bottom - top) / image.height
        shares = " ".join(
            f"{share:.6f}" for pair in zip(across, down, strict=True) for share in pair
        )
        lines.append(f"{classes.index(each['label'])} {shares}\n")
    return "".join(lines)


def as_voc(image: Boxed) -> str:
    """Return VOC's XML, whose pixels count from 1 with both ends included."""
    root = Element("annotation")
    _add(root, filename=printable(image.name))
    _add(SubElement(root, "size"), width=image.width, height=image.height)
    for each in image.boxes:
        left, top, right, bottom = map(round, each["box"])
        _add(own := SubElement(root, "object"), name=printable(each["label"]), difficult=0)
        _add(SubElement(own, "bndbox"), xmin=left + 1, ymin=top + 1, xmax=right, ymax=bottom)
    indent(root)
    return tostring(root, "unicode") + "\n"


def as_coco(images: Sequence[Boxed], classes: Sequence[str]) -> dict[str, Any]:
    """Return COCO's document, with a `score` for each object."""
    found = [(at, each) for at, image in enumerate(images, 1) for each in image.boxes]
    return {
        "images": [
            {"id": at, "file_name": each.name, "width": each.width, "height": each.height}
            for at, each in enumerate(images, 1)
        ],
        "categories": [{"id": at, "name": name} for at, name in enumerate(classes, 1)],
        "annotations": [
            {
                "id": number,
                "image_id": image,
                "category_id": classes.index(each["label"]) + 1,
                "bbox": [left, top, round(right - left, 2), round(bottom - top, 2)],
                "area": round((right - left) * (bottom - top), 2),
                "iscrowd": 0,
                "score": each["score"],
            }
            for number, (image, each) in enumerate(found, 1)
            for left, top, right, bottom in [each["box"]]
        ],
    }


def _add(parent: Element, **texts: object) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)
