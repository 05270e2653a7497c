"""The contact sheet of annotated data: for each domain, rows of examples with what is marked."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from PIL import Image, ImageDraw

from fedwild.data.annotations import MAP_CHANNELS, NO_CLASS, relabelled
from fedwild.data.classes import class_key
from fedwild.data.domain import DomainImages
from fedwild.drawing import draw, draw_map, mask_colour
from fedwild.drawing.lettering import font, one_line

_WIDTH, _GAP, _LINE = 1580, 6, 18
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
    return _joined([_blank(_WIDTH, 0), *rows], across=False, gap=_GAP)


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
    for index in range(len(images)):
        annotations = relabelled(images.annotations(index), new_index)
        maps = [name for name in MAP_CHANNELS if name in annotations]
        photo = _photo(images, index, _SMALL_SIDE if maps else _SIDE)
        panels = [(images.entries[index].path.rpartition("/")[2], photo)]
        if "pixel_classes" in annotations:
            panels.append(("mask", photo))
        panels[-1] = panels[-1][0], draw(photo, annotations, classes)
        panels += [(name, draw_map(name, annotations[name]).resize(photo.size)) for name in maps]
        yield _joined([_captioned(*panel) for panel in panels])


def _photo(images: DomainImages, index: int, side: int) -> Image.Image:
    """Return the model's pixels, in the file's proportions."""
    facts = images.cache.facts[images.rows[index]]
    size = np.array([facts["width"], facts["height"]], np.float64)
    width, height = (size * side / size.max()).round().clip(side // 4).astype(int).tolist()
    return Image.fromarray(images.pixels(np.array([index]))[0]).resize((width, height))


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
        if row and sum(each.width + _GAP for each in row) + picture.width > _WIDTH:
            yield _joined(row, gap=_GAP)
            row = []
        row.append(picture)
    if row:
        yield _joined(row, gap=_GAP)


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
