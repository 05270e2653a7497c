"""A contact sheet, as the model sees the data. With class labels, it has a row for each class.

A contact sheet shows up to 100 classes and 12 domains at `--image-size`, with any annotations
drawn.
"""

import io
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fedwild.config.schema import task_options_type
from fedwild.data.annotations import MAP_CHANNELS, NO_CLASS, relabelled
from fedwild.data.classes import class_key
from fedwild.data.decoding import shown
from fedwild.data.domain import DomainImages
from fedwild.data.listing import Entry
from fedwild.data.sources.targets import Findings
from fedwild.data.survey import Survey
from fedwild.errors import InputError
from fedwild.storage import write_atomically
from fedwild.tasks.clouds.drawing import draw_cloud
from fedwild.tasks.drawing import draw
from fedwild.tasks.maps.drawing import draw_map, mask_colour
from fedwild.tasks.palette import font, one_line

_WIDTH, _ANNOTATED_GAP, _LINE = 1580, 6, 18
_SIDE, _SMALL_SIDE = 256, 168
_ROWS, _LEAST_ROWS = 6, 2
_IMAGES_OF_A_PERSON, _MOST_IN_LEGEND = 4, 100


def draw_annotated(domains: Sequence[DomainImages], classes: Sequence[str]) -> Image.Image:
    """Return the sheet. A class has one colour in all domains."""
    rows: list[Image.Image] = []
    filled = [images for images in domains if len(images)]
    if filled and "pixel_classes" in filled[0].annotations(0):
        rows += _rows(map(_legend_entry, classes[:_MOST_IN_LEGEND], range(len(classes))))
    for images in domains:
        rows.append(_caption(images.name, _WIDTH, 14))
        rows += islice(_rows(_examples(images, classes)), max(_LEAST_ROWS, _ROWS // len(domains)))
    return _joined([_blank(_WIDTH, 0), *rows], across=False, gap=_ANNOTATED_GAP)


def _examples(images: DomainImages, classes: Sequence[str]) -> Iterator[Image.Image]:
    """Yield a picture of each example, or of each person. Their order is as good as random."""
    if len(images) and "identity" in images.annotations(0):
        people: dict[str, list[int]] = {}
        for index, entry in enumerate(images.entries):
            people.setdefault(entry.group, []).append(index)
        for own in people.values():
            yield _joined([_photo(images, i, _SMALL_SIDE) for i in own[:_IMAGES_OF_A_PERSON]])
        return
    index_of = {class_key(name): index for index, name in enumerate(classes)}
    new_index = np.array([index_of.get(class_key(n), NO_CLASS) for n in images.classes], np.int64)
    for index in np.flatnonzero(images.has_label()).tolist():
        annotations = relabelled(images.annotations(index), new_index)
        maps = [name for name in MAP_CHANNELS if name in annotations]
        photo = _photo(images, index, _SMALL_SIDE if maps else _SIDE)
        panels = [(_title(images.entries[index]), photo)]
        if "pixel_classes" in annotations:
            panels.append(("mask", photo))
        panels[-1] = panels[-1][0], draw(photo, annotations, classes)
        panels += [(name, draw_map(name, annotations[name]).resize(photo.size)) for name in maps]
        yield _joined([_captioned(*panel) for panel in panels])


def _title(entry: Entry) -> str:
    if isinstance(entry.details, Findings):
        return " | ".join(entry.details.present) or "no finding"
    return (
        f"{entry.details:g}" if isinstance(entry.details, float) else entry.path.rpartition("/")[2]
    )


def _photo(images: DomainImages, index: int, side: int) -> Image.Image:
    """Return the model's pixels, in the file's proportions unless they have kept those."""
    if isinstance(images.entries[index].details, Findings | float):
        return shown(images.pixels(np.array([index]))[0]).resize((_SMALL_SIDE,) * 2)
    facts = images.cache.facts[images.rows[index]]
    size = np.array([facts["width"], facts["height"]], np.float64)
    width, height = (size * side / size.max()).round().clip(side // 4).astype(int).tolist()
    return shown(images.pixels(np.array([index]))[0]).resize((width, height))


def _legend_entry(name: str, index: int) -> Image.Image:
    colour = mask_colour(index, name)
    swatch = Image.new("RGB", (_LINE, _LINE), colour or "white")
    return _joined([swatch, _caption(name if colour else f"{name} (clear)", 150)], gap=4)


def _captioned(text: str, picture: Image.Image) -> Image.Image:
    return _joined([picture, _caption(text, picture.width)], across=False, gap=0)


def _caption(text: str, width: int, size: int = 11) -> Image.Image:
    caption = _blank(width, _LINE)
    ImageDraw.Draw(caption).text((2, 1), one_line(text, 80), "black", font(size))
    return caption


def _rows(pictures: Iterator[Image.Image]) -> Iterator[Image.Image]:
    """Yield as many pictures side by side as the sheet is wide, and then the next."""
    row: list[Image.Image] = []
    for picture in pictures:
        if row and sum(each.width + _ANNOTATED_GAP for each in row) + picture.width > _WIDTH:
            yield _joined(row, gap=_ANNOTATED_GAP)
            row = []
        row.append(picture)
    if row:
        yield _joined(row, gap=_ANNOTATED_GAP)


def _joined(pictures: Sequence[Image.Image], across: bool = True, gap: int = 1) -> Image.Image:
    lengths = [each.width if across else each.height for each in pictures]
    length = sum(lengths) + gap * (len(pictures) - 1)
    breadth = max(each.height if across else each.width for each in pictures)
    whole, start = _blank(length, breadth) if across else _blank(breadth, length), 0
    for picture, own in zip(pictures, lengths, strict=True):
        whole.paste(picture, (start, 0) if across else (0, start))
        start += own + gap
    return whole


def _blank(width: int, height: int) -> Image.Image:
    return Image.new("RGB", (width, height), "#ddd")


_TILE, _STEP, _GAP = 64, 66, 12
_LEFT, _TOP = 150, 24
_MOST_CLASSES, _MOST_DOMAINS, _TILES_ACROSS = 100, 12, 24


def check_destination(path: Path) -> None:
    """Refuse a destination before any image is decoded."""
    if path.suffix.lower() != ".png":
        raise InputError(f"The contact sheet is a PNG. End its name in .png, not '{path.name}'.")
    if path.exists():
        raise InputError(f"{path} exists. Remove it, or give the contact sheet another name.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} for the contact sheet. Create it.")


def write_sheet(survey: Survey, path: Path, task: str) -> str:
    """Write the sheet, and return a sentence that says what it shows."""
    classes, domains = survey.classes[:_MOST_CLASSES], survey.domains[:_MOST_DOMAINS]
    if domains[0].labels_images:
        sheet = _draw(classes, domains, clouds=task_options_type(task)().reader().reads_points)
        shown = f"{len(classes)} of {len(survey.classes)} classes and"
    else:
        sheet, shown = draw_annotated(domains, survey.classes), "examples from"
    file = io.BytesIO()
    sheet.save(file, "PNG")
    try:
        write_atomically(path, file.getvalue())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    return f"Wrote {path}, with {shown} {len(domains)} of {len(survey.domains)} domains."


def _draw(classes: list[str], domains: list[DomainImages], clouds: bool) -> Image.Image:
    each = min(12, _TILES_ACROSS // len(domains))
    block = each * _STEP + _GAP
    sheet = Image.new("RGB", (_LEFT + block * len(domains), _TOP + _STEP * len(classes)), "#ddd")
    pen = ImageDraw.Draw(sheet)
    for row, name in enumerate(classes):
        middle = _TOP + row * _STEP + _TILE // 2
        pen.text((6, middle), one_line(name, 18), "black", font(13), anchor="lm")
    for column, images in enumerate(domains):
        left = _LEFT + column * block
        pen.text((left, 4), one_line(images.name, 8 * each), "black", font(13))
        for row, name in enumerate(classes):
            for place, tile in enumerate(_tiles(images, name, each, clouds)):
                sheet.paste(tile, (left + place * _STEP, _TOP + row * _STEP))
    return sheet


def _tiles(images: DomainImages, name: str, count: int, clouds: bool) -> list[Image.Image]:
    labels = [i for i, own in enumerate(images.classes) if class_key(own) == class_key(name)]
    chosen = images.pixels(np.flatnonzero(np.isin(images.labels, labels))[:count])
    if clouds:
        return [draw_cloud(points, _TILE) for points in chosen]
    return [shown(p).resize((_TILE, _TILE), Image.Resampling.BOX) for p in chosen]
