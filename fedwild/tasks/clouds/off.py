"""OFF, the Object File Format, as Geomview and ModelNet write it."""

import re

import numpy as np

from fedwild.data.files import Unreadable
from fedwild.tasks.clouds.shape import Line, Shape, check_declared, lines_of, numbers

_KEYWORD = re.compile(r"\s*(ST)?C?N?OFF", re.IGNORECASE)
_COUNTS = re.compile(r"\s*([0-9]{1,18})\s+([0-9]{1,18})(\s+[0-9]+)?\s*")


def read_off(content: bytes) -> Shape:
    """Read vertices and faces, without their colours."""
    lines = lines_of(content)
    if not lines or not (keyword := _KEYWORD.match(lines[0].text)):
        raise Unreadable("not an OFF file: it does not begin with OFF")
    beside = lines[0].text[keyword.end() :].strip()  # ModelNet has "OFF490 518 0".
    body = lines[1:] if beside else lines[2:]
    if not (counts := _COUNTS.fullmatch(beside or "".join(line.text for line in lines[1:2]))):
        raise Unreadable("its header lacks the numbers of vertices and faces")
    vertices, faces = int(counts[1]), int(counts[2])
    check_declared(vertices + faces, len(body), "vertices and faces")
    points = [numbers(line, line.text.split()[:3], 3) for line in body[:vertices]]
    return Shape(np.array(points), [_face(line) for line in body[vertices : vertices + faces]])


def _face(line: Line) -> list[float]:
    corners, *rest = numbers(line, line.text.split(), 1)
    if not corners.is_integer() or not 0 <= corners <= len(rest):
        raise Unreadable(f"line {line.number:,} is not a face: {line.text[:40]!r}")
    return rest[: int(corners)]
