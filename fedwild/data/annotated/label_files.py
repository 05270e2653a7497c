"""Reads annotation files. Each function raises Unreadable for a file that is not of its kind."""

import io
import json
import math
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import yaml

from fedwild.data import limits
from fedwild.data.files import Files, Unreadable

_SAMPLE_BYTES = 1 << 20


def read_bytes(files: Files, path: str) -> bytes:
    """Return the file's content, which may be empty."""
    try:
        with files.open(path, limits.MAX_MANIFEST_BYTES) as file:
            return file.read()
    except Unreadable as error:
        if str(error) == "empty file":
            return b""
        raise


def read_text(files: Files, path: str) -> str:
    """Return the text of a file in any of Unicode's encodings."""
    return _text(read_bytes(files, path))


def read_ends(files: Files, path: str) -> str:
    """Return the start and the end of a text file, which tell its format; or '' if unreadable."""
    try:
        with files.open(path, limits.MAX_MANIFEST_BYTES) as file:
            start = file.read(_SAMPLE_BYTES)
            file.seek(max(len(start), file.seek(0, io.SEEK_END) - _SAMPLE_BYTES))
            return (start + file.read()).decode(json.detect_encoding(start), "replace")
    except Unreadable:
        return ""


def read_json(files: Files, path: str) -> Any:
    """Return a JSON file's value."""
    try:
        return json.loads(read_text(files, path))
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"not JSON: {error}") from None


def read_yaml(files: Files, path: str) -> Any:
    """Return a YAML file's value with every scalar as text, so that a class may be named 'no'."""
    try:
        return yaml.load(read_text(files, path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise Unreadable(f"not YAML: {' '.join(str(error).split())}") from None


def read_xml(files: Files, path: str) -> ElementTree.Element:
    """Return an XML file's root. No entity is expanded, as none may be declared."""
    content = read_bytes(files, path)
    source: str | bytes = content
    with suppress(Unreadable):  # Other text is left to the parser, which follows its declaration.
        source = _text(content).lstrip()
    if b"<!ENTITY" in content.replace(b"\0", b""):  # Without zeros, UTF-16 reads as ASCII.
        raise Unreadable("it declares XML entities, which are not expanded; remove them")
    try:
        return ElementTree.fromstring(source)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise Unreadable(f"not XML: {error}") from None


def read_mat(files: Files, path: str, variable: str, *, simplify: bool = False) -> Any:
    """Return a variable of a MATLAB file. `simplify` turns structs into dicts and lists."""
    from scipy.io import loadmat

    content = io.BytesIO(read_bytes(files, path))
    try:
        found = loadmat(content, variable_names=[variable], simplify_cells=simplify)
    except NotImplementedError:
        raise Unreadable("a MATLAB 7.3 file; save it with -v7") from None
    except Exception as error:  # SciPy has no one error for a damaged file.
        raise Unreadable(f"not a MATLAB file: {error}") from None
    if variable not in found:
        raise Unreadable(f"no variable '{variable}'")
    return found[variable]


def number(value: Any) -> float:
    """Return a number, or a text that spells one, as a float. Anything else gives NaN."""
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def numbers(values: Any, count: int) -> list[float]:
    """Return a list of this many numbers, or NaNs if it is anything else."""
    fits = isinstance(values, list) and len(values) == count
    return [number(value) for value in values] if fits else [math.nan] * count


def is_set(flag: Any) -> bool:
    """Say whether a flag is on, be it written as 1, '1' or true."""
    return number(flag) > 0 or str(flag).strip().lower() in ("true", "yes")


def record(value: Any) -> dict[str, Any]:
    """Return a JSON object, or an empty one in place of anything else."""
    return value if isinstance(value, dict) else {}


def records(value: Any, what: str) -> list[dict[str, Any]]:
    """Return a list of JSON objects. Null counts as an empty one."""
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise Unreadable(f"{what} must be a list of objects")
    return value


def _text(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeError:
        raise Unreadable("not Unicode text; save it as UTF-8") from None
