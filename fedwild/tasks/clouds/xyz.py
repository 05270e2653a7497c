"""XYZ: a point on each line."""

import numpy as np

from fedwild.data.files import Unreadable
from fedwild.tasks.clouds.shape import Line, Shape, lines_of, numbers


def read_xyz(content: bytes) -> Shape:
    """Read the columns that a header names x, y and z, or else the first three."""
    lines, columns = lines_of(content), [0, 1, 2]
    for start, line in enumerate(lines):
        cells = _cells(line.text)
        if _is_point(line, cells, columns):
            return Shape(np.array(_points(lines[start:], columns)))
        names = [cell.strip("/ ").lower() for cell in cells]
        if {"x", "y", "z"} <= set(names):
            columns = [names.index(axis) for axis in "xyz"]
    raise Unreadable("holds no line of three numbers, x y z")


def _cells(text: str) -> list[str]:
    """Split a line. A comma is a decimal mark if something else parts the columns."""
    text = text.replace('"', "").replace("\u2212", "-")
    for mark in ";|\t":
        if text.count(mark) >= 2 and f",{mark}" not in text:
            cells = text.replace(",", ".").split(mark)
            return [cell for cell in cells if cell.strip()] if mark == "\t" else cells
    words = text.split()
    if len(words) >= 3 and all(word.count(",") <= 1 and word == word.strip(",") for word in words):
        return [word.replace(",", ".") for word in words]
    return text.split(",") if "," in text else words


def _coordinates(line: Line, cells: list[str], columns: list[int]) -> list[float]:
    return numbers(line, [cells[column] for column in columns if column < len(cells)], 3)


def _is_point(line: Line, cells: list[str], columns: list[int]) -> bool:
    try:
        _coordinates(line, cells, columns)
    except Unreadable:
        return False
    return True


def _points(lines: list[Line], columns: list[int]) -> list[list[float]]:
    return [_coordinates(line, _cells(line.text), columns) for line in lines]
