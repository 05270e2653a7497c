"""PLY, the Polygon File Format: as text, and binary in either byte order."""

import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fedwild.data.files import Unreadable
from fedwild.tasks.clouds.shape import Shape, check_declared

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_NAMES = {
    "b": "char int8",
    "B": "uchar uint8",
    "h": "short int16",
    "H": "ushort uint16",
    "i": "int int32",
    "I": "uint uint32",
    "f": "float float32",
    "d": "double float64",
}
_CODES = {name: code for code, names in _TYPE_NAMES.items() for name in names.split()}
_END_OF_HEADER = re.compile(rb"[\r\n][ \t]*end_header[ \t]*(\r\n|\n|\r|$)")

Columns = dict[str, Any]


class _Property(NamedTuple):
    name: str
    code: str
    length_code: str = ""
    """Set for a list, such as a face's vertices."""


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


class _Text:
    """The values of an ASCII file, in order."""

    def __init__(self, body: bytes) -> None:
        self._words, self._at = body.split(), 0

    def take(self, code: str, count: int) -> list[float]:
        check_declared(count, len(self._words) - self._at, "more values")
        words, self._at = self._words[self._at : self._at + count], self._at + count
        try:
            return [float(word) for word in words]
        except ValueError:
            raise Unreadable("has text where its header declares a number") from None

    def table(self, element: _Element) -> Columns:
        names = [each.name for each in element.properties]
        check_declared(element.rows, (len(self._words) - self._at) // len(names), _rows_of(element))
        values = np.array(self.take("d", element.rows * len(names))).reshape(-1, len(names))
        return dict(zip(names, values.T, strict=True))


class _Binary:
    """The values of a binary file, in order."""

    def __init__(self, body: bytes, order: str) -> None:
        self._body, self._order, self._at = body, order, 0

    def take(self, code: str, count: int) -> list[float]:
        start = self._advance(count, struct.calcsize(self._order + code), "more values")
        return list(struct.unpack_from(f"{self._order}{count}{code}", self._body, start))

    def table(self, element: _Element) -> Columns:
        row = np.dtype([("", self._order + each.code) for each in element.properties])
        start = self._advance(element.rows, row.itemsize, _rows_of(element))
        values = np.frombuffer(self._body, row, element.rows, start)
        return {each.name: values[f"f{n}"] for n, each in enumerate(element.properties)}

    def _advance(self, count: int, size: int, things: str) -> int:
        check_declared(count, (len(self._body) - self._at) // size, things)
        start, self._at = self._at, self._at + count * size
        return start


def read_ply(content: bytes) -> Shape:
    """Read the vertices' x, y and z, and the faces if there are any."""
    end = _END_OF_HEADER.search(content)
    if end is None or not content.lstrip(b"\xef\xbb\xbf \r\n").lower().startswith(b"ply"):
        raise Unreadable("not a PLY file: it lacks a header from 'ply' to 'end_header'")
    order, elements = _header(content[: end.start()].decode("latin-1"))
    body = _Binary(content[end.end() :], order) if order else _Text(content[end.end() :])
    tables = {each.name: _columns(body, each) for each in elements if each.properties}
    vertex, face = tables.get("vertex", {}), tables.get("face", {})
    if not all(isinstance(vertex.get(axis), np.ndarray) for axis in "xyz"):
        raise Unreadable("its header declares no vertices with x, y and z")
    with np.errstate(invalid="ignore"):  # Damage can spell a signalling NaN.
        vertices = np.stack([vertex[axis].astype(np.float64) for axis in "xyz"], axis=1)
    faces = face.get("vertex_indices", face.get("vertex_index"))
    return Shape(vertices, faces if isinstance(faces, list) else ())


def _header(text: str) -> tuple[str, list[_Element]]:
    order = None
    elements: list[_Element] = []
    for line in re.split(r"[\r\n]", text):
        match line.split():
            case ["format", name, *_] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, rows] if re.fullmatch(r"[0-9]{1,18}", rows):
                elements.append(_Element(name, int(rows), []))
            case ["property", "list", size, kind, name] if elements and {size, kind} <= {*_CODES}:
                elements[-1].properties.append(_Property(name, _CODES[kind], _CODES[size]))
            case ["property", kind, name] if elements and kind in _CODES:
                elements[-1].properties.append(_Property(name, _CODES[kind]))
            case ["format" | "element" | "property", *_]:
                raise Unreadable(f"its header has a line that is not valid PLY: {line[:40]!r}")
    if order is None:
        raise Unreadable("its header declares no format")
    return order, elements


def _columns(body: _Text | _Binary, element: _Element) -> Columns:
    """Return an array for each plain property, and a list of lists for each other."""
    if not any(each.length_code for each in element.properties):
        return body.table(element)
    rows = [list(_row(body, element)) for _ in range(element.rows)]
    return {
        each.name: [row[n] for row in rows]
        if each.length_code
        else np.array([row[n][0] for row in rows])
        for n, each in enumerate(element.properties)
    }


def _row(body: _Text | _Binary, element: _Element) -> Iterator[list[float]]:
    for each in element.properties:
        length = float(body.take(each.length_code, 1)[0]) if each.length_code else 1.0
        if length < 0 or not length.is_integer():
            raise Unreadable(f"a {element.name} has a list of length {length:g}")
        yield body.take(each.code, int(length))


def _rows_of(element: _Element) -> str:
    return "vertices" if element.name == "vertex" else f"rows of {element.name}"
