"""A contact sheet, as the model sees the data. With class labels, it has a row for each class."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fedwild.data.classes import class_key
from fedwild.data.domain import DomainImages
from fedwild.data.survey import Survey
from fedwild.drawing import draw_cloud
from fedwild.drawing.lettering import font, one_line
from fedwild.errors import InputError
from fedwild.storage import write_atomically
from fedwild.tasks.cards import Need, task_options_type
from fedwild_cli.inspection.annotated_sheet import draw_annotated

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
        sheet = _draw(classes, domains, clouds=Need.IMAGES not in task_options_type(task)().meets())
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
    return [Image.fromarray(p).resize((_TILE, _TILE), Image.Resampling.BOX) for p in chosen]
