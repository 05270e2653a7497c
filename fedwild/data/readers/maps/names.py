"""Class names for mask values: from classes.txt, or those of VOC and Taskonomy."""

import re
from typing import NamedTuple

import numpy as np

from fedwild.data.classes import refuse_ambiguity, tidy_name
from fedwild.data.readers.maps.codes import colour_codes
from fedwild.errors import InputError

_GAP = r"[\s,;:=|]+"
_RGB = rf"\(?\d{{1,3}}{_GAP}\d{{1,3}}{_GAP}\d{{1,3}}\)?"
_VALUE = rf"(?P<value>#[0-9a-fA-F]{{6}}|{_RGB}|\d{{1,5}}(?:\.0+)?)"
_FORMS = (
    re.compile(rf"{_VALUE}{_GAP}(?P<name>.+)"),
    re.compile(rf"(?P<name>.+?)\s*[\t,;:=|]\s*{_VALUE}(?:::.*)?"),
    re.compile(rf"(?P<name>.+?) +(?P<value>#[0-9a-fA-F]{{6}}|{_RGB})"),
)
_COMMENT = re.compile(r"#(?![0-9a-fA-F]{6}\b)")
_TRAILING = re.compile(r"(?P<name>.+?) +(?P<value>\d{1,5})")
_TITLES = {"class", "classes", "label", "name", "id", "value", "index", "colour", "color", *"rgb"}


class Names(NamedTuple):
    """Class names in order, with the code of each if the source gives them."""

    source: str
    names: list[str]
    codes: list[int] | None = None


def parse_names(text: str, source: str) -> Names:
    """Read a name on each line: all alone, or all with their value or colour."""
    if not (filled := _lines(text)):
        raise InputError(f"{source} names no class. Write one name on each line, or remove it.")
    for form in (*_FORMS, _TRAILING):
        rows = [row for line in filled if (row := form.fullmatch(line))]
        names = [tidy_name(row["name"]) for row in rows]
        # In 'grade 1', 'grade 2' the numbers are part of the names.
        if len(names if form is not _TRAILING else set(names)) == len(filled):
            return _checked(Names(source, names, [_code(row["value"], source) for row in rows]))
    if 2 * sum(any(form.fullmatch(line) for form in _FORMS) for line in filled) >= len(filled):
        raise InputError(
            f"{source} gives values on only some lines, or in several ways. "
            "Write every line like '128 cytoplasm', or every line as a name alone."
        )
    return _checked(Names(source, [tidy_name(line) for line in filled]))


def _lines(text: str) -> list[str]:
    """Return the lines that name classes. One line may list them all."""
    lines = [line.replace('"', "").strip().strip(",;") for line in text.splitlines()]
    lines = [line for line in lines if tidy_name(line) and not _COMMENT.match(line)]
    if len(lines) == 1 and not any(form.fullmatch(lines[0]) for form in _FORMS):
        return [name for name in re.split(r"[,;\t]", lines[0]) if tidy_name(name)]
    words = re.split(r"[\W_]+", lines[0].lower()) if lines else []
    is_heading = set(words) <= _TITLES and (len(words) > 1 or words in (["name"], ["class"]))
    return lines[1:] if is_heading else lines


def _code(value: str, source: str) -> int:
    if value.startswith("#"):
        return int(colour_codes(np.array(list(bytes.fromhex(value[1:])))))
    numbers = [int(each) for each in re.findall(r"\d+", value.partition(".")[0])]
    if len(numbers) == 1:
        return 255 if numbers[0] == 65535 else numbers[0]
    if max(numbers) > 255:
        raise InputError(f"{source} has the colour '{value}'. Write three numbers up to 255.")
    return int(colour_codes(np.array(numbers)))


def _checked(names: Names) -> Names:
    refuse_ambiguity(names.names, names.source)
    seen: dict[int, str] = {}
    for code, name in zip(names.codes or (), names.names, strict=False):
        if (other := seen.setdefault(code, name)) != name:
            raise InputError(f"{names.source} gives '{other}' and '{name}' one value. Change one.")
    return names


def _voc_colour(index: int) -> int:
    """VOC deals an index's bits to red, green and blue in turn, from each one's top bit down."""
    channels = [sum((index >> 3 * n + c & 1) << 7 - n for n in range(3)) for c in range(3)]
    return int(colour_codes(np.array(channels)))


_VOC = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)
_TASKONOMY = (
    "uncertain,background,bottle,chair,couch,potted plant,bed,dining table,toilet,tv,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase"
)
VOC = Names("VOC's classes", [*_VOC.split(), "void"], [*map(_voc_colour, [*range(21), 255])])
TASKONOMY = Names("Taskonomy's classes", _TASKONOMY.split(","))
