"""Masks that are painted from shapes, for domains that have no mask files."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedwild.data.annotated import shape_files
from fedwild.data.annotated.coco import instance_files
from fedwild.data.annotated.frames import Frame, Size
from fedwild.data.annotated.label_formats import PRECEDENCE, DomainFolder, Format
from fedwild.data.annotated.layout import Paths
from fedwild.data.annotated.shapes import Shape, paint
from fedwild.data.annotations import NO_CLASS
from fedwild.data.classes import class_key, is_background
from fedwild.data.listing import Entry, some_of
from fedwild.data.raster import TURNS, check_pixel_count
from fedwild.tasks.maps.legend import BACKGROUND, meaning_of


class Outlines(NamedTuple):
    """An entry's `details`."""

    shapes: tuple[Shape, ...]
    size: Size | None


def painted_classes(outlines: Outlines, frame: Frame, classes: Sequence[str]) -> NDArray[np.int16]:
    """Return the index in `classes` of each pixel of the upright image, or raise Unreadable."""
    width, height = map(round, frame.size)
    check_pixel_count(width, height)
    index_of = {class_key(name): index for index, name in enumerate(classes)}
    canvas = np.full((height, width), index_of[BACKGROUND], np.int16)
    for shape in outlines.shapes:
        paint(canvas, shape, index_of.get(class_key(shape.name), NO_CLASS))
    return TURNS[frame.orientation].of(canvas)


def _fill(
    read: Callable[[DomainFolder, Paths], Iterable[shape_files.Drawing]],
    folder: DomainFolder,
    labels: Paths,
) -> None:
    drawings = sorted(read(folder, labels), key=lambda each: PRECEDENCE.index(each.split))
    with_shapes = {each.split for each in drawings if each.shapes}
    entries: dict[str, Entry] = {}
    for path, split, size, given in drawings:
        shapes = tuple(each._replace(name=_class_of(each.name)) for each in given)
        if path in entries:
            folder.fault(path, "listed twice; kept once, with the shapes of both")
            shapes = entries[path].details.shapes + shapes
        entries[path] = Entry(path, "", split, details=Outlines(shapes, size))
    folder.used.update(entries)
    if unlabelled := [path for path, entry in entries.items() if entry.split not in with_shapes]:
        folder.note(f"a split without shapes is taken as unlabelled: {some_of(unlabelled)}.")
    folder.domain.entries += [entry for entry in entries.values() if entry.split in with_shapes]
    if names := {shape.name for entry in entries.values() for shape in entry.details.shapes}:
        folder.domain.classes.update(filter(None, names), [BACKGROUND])
        folder.note(f"masks are painted from the shapes, and the rest is '{BACKGROUND}'.")


def _class_of(label: str) -> str:
    """A shape that is labelled '0' is an object all the same."""
    return BACKGROUND if is_background(label) and label != "0" else meaning_of(label)


FORMATS = (
    Format(
        "COCO",
        instance_files,
        r'"segmentation"\s*:\s*(\{|\[\s*[\[\d])',
        partial(_fill, shape_files.read_coco_shapes),
    ),
    Format(
        "CVAT",
        shape_files.cvat_files,
        "<(polygon|mask|ellipse) ",
        partial(_fill, shape_files.read_cvat),
    ),
    Format(
        "labelme",
        shape_files.labelme_files,
        r'"shape_type"\s*:\s*"(polygon|mask|circle)"',
        partial(_fill, shape_files.read_labelme),
    ),
)
