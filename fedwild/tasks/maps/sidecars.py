"""The files beside a domain's masks that give its class names, its splits and its groups."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fedwild.data.annotated.label_files import read_bytes
from fedwild.data.annotated.layout import Paths
from fedwild.data.classes import class_key, refuse_ambiguity, tidy_name
from fedwild.data.contract import Split
from fedwild.data.files import Files, Unreadable, open_files
from fedwild.data.listing import Listing, Problem, split_named
from fedwild.data.sources.tables import decode_text, read_table
from fedwild.errors import InputError
from fedwild.tasks.maps.folders import Placed, stem_of
from fedwild.tasks.maps.stored import colour_codes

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

_VOC = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)
_TASKONOMY = (
    "uncertain,background,bottle,chair,couch,potted plant,bed,dining table,toilet,tv,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase"
)

_CLASS_FILES = ("classes.txt", "labelmap.txt")
_GROUP_FILE = "groups.csv"
_IMAGE_TITLES = ("image", "file", "filename", "path")
_GROUP_TITLES = ("group", "patient", "subject")
_VOC_LIST = re.compile(r"imagesets/segmentation/(\w+)\.txt", re.IGNORECASE)
_SIDE = re.compile(r"(.+?)(?:L|R|(?<![A-Za-z])(?i:l|r|left|right))")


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
    """VOC gives an index's bits to red, green and blue in turn, from each one's top bit down."""
    channels = [sum((index >> 3 * n + c & 1) << 7 - n for n in range(3)) for c in range(3)]
    return int(colour_codes(np.array(channels)))


VOC = Names("VOC's classes", [*_VOC.split(), "void"], [*map(_voc_colour, [*range(21), 255])])
TASKONOMY = Names("Taskonomy's classes", _TASKONOMY.split(","))


def is_sidecar(path: str) -> bool:
    """Say whether the file describes the data, and so is not worth reporting as ignored."""
    name = posixpath.basename(path).lower()
    return name in (*_CLASS_FILES, _GROUP_FILE) or bool(_VOC_LIST.search(path))


def find_names(files: Files, prefix: str) -> Names | None:
    """Return the names nearest above the domain. It may be the folder that the user gave."""
    if path := _nearest(files, prefix, _CLASS_FILES):
        return parse_names(_text(files, path), path)
    above = files.location.parent / _CLASS_FILES[0]
    if not prefix and files.location.is_dir() and above.is_file():
        return parse_names(_text(open_files(above.parent), above.name), f"../{above.name}")
    return None


def voc_splits(listing: Listing, prefix: str, paths: Paths) -> dict[str, Split]:
    """Return the split of each stem that VOC's lists name. Test wins over val, val over train."""
    lists = {
        split: prefix + path
        for path in paths
        if (found := _VOC_LIST.fullmatch(path)) and (split := split_named(found[1]))
    }
    stems = {class_key(stem_of(path)) for path in paths}
    splits: dict[str, Split] = {}
    for split in sorted(lists, key=("train", "val", "test").index):
        for line in filter(None, map(tidy_name, _text(listing.files, lists[split]).splitlines())):
            spellings = (line, stem_of(line), stem_of(line.split()[0]))
            if stem := next((key for key in map(class_key, spellings) if key in stems), None):
                splits[stem] = split
            else:
                listing.faults.append(Problem(lists[split], f"'{line}' names no file, skipped"))
    return splits


def find_groups(listing: Listing, domain: str, prefix: str, images: Sequence[Placed]) -> list[str]:
    """Return each image's group: from groups.csv, or else by what its name shares with others."""
    implied = _implied_groups(images)
    given = [""] * len(images)
    if path := _nearest(listing.files, prefix, (_GROUP_FILE,)):
        table = _group_table(listing, path)
        given = [next((table[k] for k in _spellings(i.path) if k in table), "") for i in images]
        listing.notes.append(
            f"{path} gives a group to {sum(map(bool, given)):,} of {len(images):,} images "
            f"in '{domain}'."
        )
    if count := sum(bool(b) and not a for a, b in zip(given, implied, strict=True)):
        alike = "views of one point" if images[0].point else "left and right of one name"
        listing.notes.append(f"{count:,} images in '{domain}' are kept together as {alike}.")
    return [a or (b and f"{domain}/{b}") for a, b in zip(given, implied, strict=True)]


def _implied_groups(images: Sequence[Placed]) -> list[str]:
    sides = [_SIDE.fullmatch(image.stem) for image in images]
    stems: dict[str, set[str]] = {}
    for side in filter(None, sides):
        stems.setdefault(side[1], set()).add(side[0])
    return [
        image.point or (side[1] if side and len(stems[side[1]]) > 1 else "")
        for image, side in zip(images, sides, strict=True)
    ]


def _spellings(path: str) -> Iterator[str]:
    """Yield the ways to name a file, the fullest first."""
    parts = class_key(path).split("/")
    yield from ("/".join(parts[start:]) for start in range(len(parts)))
    yield stem_of(parts[-1])


def _group_table(listing: Listing, path: str) -> dict[str, str]:
    content = _content(listing.files, path)
    table = read_table(content, path, lambda cells: bool(_columns(cells)))
    if table is None:
        raise InputError(f"{path} has no header. Begin it with the line 'image,group'.")
    columns, groups = _columns(table.header), dict[str, str]()
    for number, cells in table.rows:
        image, group = (tidy_name(cells[at]) if at < len(cells) else "" for at in columns)
        key, group = class_key(image).replace("\\", "/").removeprefix("./"), class_key(group)
        if key and group and groups.setdefault(key, group) != group:
            raise InputError(
                f"{path}, row {number}: '{image}' is in two groups. Keep one row, or name each "
                "image by its path."
            )
    return groups


def _columns(header: list[str]) -> list[int]:
    titles = [class_key(cell).replace("_", "").removesuffix("id") for cell in header]
    found = [
        [titles.index(t) for t in own if t in titles] for own in (_IMAGE_TITLES, _GROUP_TITLES)
    ]
    return [each[0] for each in found] if all(found) else []


def _nearest(files: Files, prefix: str, names: Sequence[str]) -> str | None:
    folders = prefix.split("/")[:-1]
    for depth in range(len(folders), -1, -1):
        for name in names:
            path = files.respell("/".join([*folders[:depth], name]))
            if files.stamp(path) is not None:
                return path
    return None


def _text(files: Files, path: str) -> str:
    return decode_text(_content(files, path), path).replace("\x1a", "")


def _content(files: Files, path: str) -> bytes:
    try:
        return read_bytes(files, path)
    except Unreadable as error:
        raise InputError(f"Cannot read {path}: {error}. Repair or remove it.") from None
