"""A contact sheet: a row for each class, a block for each domain, as the model sees them."""

import io
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from fedwild.data.classes import class_key
from fedwild.data.domain import DomainImages
from fedwild.data.survey import Survey
from fedwild.errors import InputError
from fedwild.storage import write_atomically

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


def write_sheet(survey: Survey, path: Path) -> str:
    """Write the sheet, and return a sentence that says what it shows."""
    classes, domains = survey.classes[:_MOST_CLASSES], survey.domains[:_MOST_DOMAINS]
    file = io.BytesIO()
    _draw(classes, domains).save(file, "PNG")
    try:
        write_atomically(path, file.getvalue())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    return (
        f"Wrote {path}, with {len(classes)} of {len(survey.classes)} classes "
        f"and {len(domains)} of {len(survey.domains)} domains."
    )


def _draw(classes: list[str], domains: list[DomainImages]) -> Image.Image:
    each = min(12, _TILES_ACROSS // len(domains))
    block = each * _STEP + _GAP
    sheet = Image.new("RGB", (_LEFT + block * len(domains), _TOP + _STEP * len(classes)), "#ddd")
    pen, font = ImageDraw.Draw(sheet), _font()
    for row, name in enumerate(classes):
        pen.text((6, _TOP + row * _STEP + _TILE // 2), name[:18], "black", font, anchor="lm")
    for column, images in enumerate(domains):
        left = _LEFT + column * block
        pen.text((left, 4), images.name[: 8 * each], "black", font)
        for row, name in enumerate(classes):
            for place, tile in enumerate(_tiles(images, name, each)):
                sheet.paste(tile, (left + place * _STEP, _TOP + row * _STEP))
    return sheet


def _tiles(images: DomainImages, name: str, count: int) -> list[Image.Image]:
    labels = [i for i, own in enumerate(images.classes) if class_key(own) == class_key(name)]
    chosen = images.pixels(np.flatnonzero(np.isin(images.labels, labels))[:count])
    return [Image.fromarray(p).resize((_TILE, _TILE), Image.Resampling.BOX) for p in chosen]


def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Prefer Matplotlib's font, which has accents, Greek and Cyrillic. An edge install lacks it."""
    spec = find_spec("matplotlib")
    if spec is None or spec.origin is None:
        return ImageFont.load_default(13)
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 13)
