"""What the text formats share: lines without comments, and rows of numbers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from fedwild.data.files import Unreadable
from fedwild.data.sources.encodings import unicode_encoding

_COMMENT = re.compile(r"(#|^\s*//(?!\s*x\W)|^\s*%).*", re.IGNORECASE)


class Line(NamedTuple):
    """A line that says something, and its number in the file."""

    number: int
    text: str


def lines_of(content: bytes) -> list[Line]:
    """Return the lines that are neither blank nor comments. '//X Y Z' is a header, and stays."""
    text = content.decode(unicode_encoding(content) or "latin-1", errors="replace")
    bare = (_COMMENT.sub("", line) for line in text.replace("\x1a", "").splitlines())
    return [Line(number, line) for number, line in enumerate(bare, 1) if line.strip(' \t,;"')]


def numbers(line: Line, cells: Sequence[str], least: int) -> list[float]:
    """Return a line's cells as numbers, of which there must be `least` or more."""
    try:
        values = [float(cell) for cell in cells]
    except ValueError:
        values = []
    if len(values) < least:
        raise Unreadable(f"line {line.number:,} lacks {least:,} numbers: {line.text[:40]!r}")
    return values


def check_declared(count: int, available: int, things: str) -> None:
    """Refuse a header's count before anything of that size is made."""
    if count > available:
        raise Unreadable(f"cut short: its header declares {count:,} {things}")
