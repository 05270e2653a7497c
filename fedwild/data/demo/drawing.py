"""The demo's generated images: printed characters, patches of photos, and digits over photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageFont

_SIZE = 32
_CANVAS = 2 * _SIZE  # Drawn large and shrunk, for smooth edges.
_MIN_CONTRAST = 70
_LUMA = np.array([0.299, 0.587, 0.114])
_FONTS = (
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSans-Oblique",
    "DejaVuSansMono",
    "DejaVuSansMono-Bold",
    "DejaVuSerif",
    "DejaVuSerif-Bold",
    "DejaVuSerif-Italic",
    "STIXGeneral",
    "STIXGeneralBol",
    "STIXGeneralBolIta",
    "cmss10",
    "cmtt10",
)


def load_fonts(folder: Path) -> list[ImageFont.FreeTypeFont]:
    """Return each of Matplotlib's text fonts in a few sizes."""
    return [
        ImageFont.truetype(folder / f"{name}.ttf", size, layout_engine=ImageFont.Layout.BASIC)
        for name in _FONTS
        for size in (52, 60, 68)
    ]


def draw_glyph(
    character: str, fonts: Sequence[ImageFont.FreeTypeFont], rng: np.random.Generator
) -> Image.Image:
    """Print a character in a random font, position, tilt and pair of colours."""
    font = fonts[int(rng.integers(len(fonts)))]
    left, top, right, bottom = font.getbbox(character)
    x, y = (_CANVAS - np.array([left + right, top + bottom])) / 2 + rng.uniform(-4, 4, 2)
    mask = Image.new("L", (_CANVAS, _CANVAS))
    ImageDraw.Draw(mask).text((x, y), character, fill=255, font=font)
    mask = mask.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)
    mask = mask.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.5))).reduce(_CANVAS // _SIZE)
    ink, paper = (Image.new("RGB", mask.size, colour) for colour in _contrasting_colours(rng))
    return Image.composite(ink, paper, mask)


def photo_patch(photos: Sequence[Image.Image], rng: np.random.Generator) -> Image.Image:
    """Cut a random square from one of the photos, avoiding blank sky."""
    while True:
        photo = photos[int(rng.integers(len(photos)))]
        side = int(rng.integers(_SIZE, 4 * _SIZE))
        x, y = (int(rng.integers(extent - side)) for extent in photo.size)
        box = (x, y, x + side, y + side)
        patch = photo.resize((_SIZE, _SIZE), Image.Resampling.BILINEAR, box)
        if np.asarray(patch).std(axis=(0, 1)).max() > 4:
            return patch


def blend(
    digit: Image.Image, photos: Sequence[Image.Image], rng: np.random.Generator
) -> Image.Image:
    """Invert a photo under the digit's strokes, as MNIST-M does (Ganin and Lempitsky, 2015)."""
    strokes = digit.resize((_SIZE, _SIZE), Image.Resampling.BILINEAR).convert("RGB")
    return ImageChops.difference(photo_patch(photos, rng), strokes)


def _contrasting_colours(rng: np.random.Generator) -> list[tuple[int, ...]]:
    while True:
        pair = rng.integers(256, size=(2, 3))
        if abs((pair[0] - pair[1]) @ _LUMA) >= _MIN_CONTRAST:
            return [tuple(colour) for colour in pair.tolist()]
