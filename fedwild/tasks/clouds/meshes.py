"""OFF and PLY files, which trimesh parses."""

import io
import re

import numpy as np

from fedwild.data.files import Unreadable
from fedwild.data.raster import blaming_the_file
from fedwild.tasks.clouds.shape import Shape, lines_of


def read_off(content: bytes) -> Shape:
    """Read vertices and faces, without their colours."""
    text = "\n".join(line.text for line in lines_of(content)).upper()
    if not (counts := re.match(r"\s*\w*OFF\s*(\d{1,18})\s+(\d{1,18}).*", text)):
        raise Unreadable("not an OFF file: it lacks OFF and the numbers of vertices and faces")
    _check_rows(text[counts.end() :], *counts.groups())
    return _parsed("off", text.encode())


def read_ply(content: bytes) -> Shape:
    """Read the vertices' x, y and z, and the faces if there are any."""
    start, end, body = content.partition(b"end_header")
    header = "".join(f"{line.text}\n" for line in lines_of(start))
    if not end or not all(re.search(rf"property.*\s{axis}\s", header) for axis in "xyz"):
        raise Unreadable("not a PLY file with x, y and z in a header from 'ply' to 'end_header'")
    if re.search(r"format\s+ascii", header):
        header = re.sub(r"\bfloat(32)?\b", "double", header)  # Keep every digit that is written.
        text = "".join(f"\n{line.text}" for line in lines_of(body))
        _check_rows(text, *re.findall(r"^\s*element\s+\S+\s+(\d{1,18})", header, re.MULTILINE))
        body = text.encode()
    return _parsed("ply", header.encode() + end + body)


def _check_rows(body: str, *counts: str) -> None:
    """trimesh takes a text file that is cut short for a smaller shape."""
    if (declared := sum(map(int, counts))) > body.count("\n"):
        raise Unreadable(f"cut short: its header declares {declared:,} vertices and faces")


def _parsed(kind: str, content: bytes) -> Shape:
    from trimesh.exchange.load import mesh_loaders  # Slow to import, and images need none of it.

    with blaming_the_file(kind.upper()), np.errstate(invalid="ignore"):  # Damage can spell any NaN.
        mesh = mesh_loaders[kind](io.BytesIO(content), fix_texture=False, skip_materials=True)
        return Shape(np.asarray(mesh.get("vertices", ()), np.float64), mesh.get("faces", ()))
