"""Users' names, as text in a picture."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Prefer Matplotlib's font, which has accents, Greek and Cyrillic. An edge install lacks it."""
    spec = find_spec("matplotlib")
    if spec is None or spec.origin is None:
        return ImageFont.load_default(size)
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def one_line(name: str, most: int) -> str:
    """Return a name without control characters, cut to `most` characters."""
    text = "".join(char if char.isprintable() else "?" for char in name[: most + 1])
    return text if len(text) <= most else f"{text[: most - 1]}…"
