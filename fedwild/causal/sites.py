"""Gathers sites' tables and statistics files into one sum over the columns that they share."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from fedwild.causal.scatter import Matrix, Scatter, add_up, require_enough_rows
from fedwild.causal.site_table import Mark, SiteTable, Warn, read_site_table
from fedwild.data.classes import class_key
from fedwild.data.limits import MAX_MANIFEST_BYTES
from fedwild.data.listing import some_of
from fedwild.errors import InputError, suggest
from fedwild.storage import write_json

FORMAT = 1
SMALLEST_GROUP = 5


class _Document(BaseModel):
    format: int = FORMAT
    kind: Literal["causal statistics"] = "causal statistics"
    columns: list[str] = Field(min_length=2)
    rows: int = Field(gt=0, lt=2**53, strict=True)
    scatter: list[list[FiniteFloat]]


def write_statistics(path: Path, columns: Sequence[str], values: Matrix) -> None:
    """Store one site's statistics, unless they would single out a few of its rows."""
    for name, column in zip(columns, values.T, strict=True):
        # Such a column's products with the others are those rows' own deviations.
        if (
            0
            < (odd := len(column) - np.unique(column, return_counts=True)[1].max())
            < SMALLEST_GROUP
        ):
            raise InputError(
                f"{name} has one value in all rows but {odd}, so the statistics would expose "
                "the rest. Leave the column out."
            )
    if path.exists():
        raise InputError(f"{path} exists. Choose another name.")
    scatter = Scatter.of(columns, values).matrix.tolist()
    try:
        write_json(path, dict(_Document(columns=list(columns), rows=len(values), scatter=scatter)))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def read_statistics(content: bytes, name: str) -> Scatter:
    """Return a site's statistics, or raise InputError if no table could have given them."""
    damaged = InputError(f"{name} is not a whole statistics file. Ask the site for a new one.")
    try:
        raw = json.loads(content)
        if (version := raw["format"]) != FORMAT:
            raise InputError(f"{name} has format {version!r}, and this release reads 1. Upgrade.")
        document = _Document.model_validate(raw)
        matrix = np.array(document.scatter, np.float64)
    except (ValueError, KeyError, TypeError, RecursionError, ValidationError):
        raise damaged from None
    size = len(set(map(class_key, document.columns)))
    if size < len(document.columns) or matrix.shape != (size, size) or not _is_scatter(matrix):
        raise damaged
    require_enough_rows(name, document.rows, size)
    return Scatter(tuple(document.columns), matrix, document.rows)


def _is_scatter(matrix: Matrix) -> bool:
    if matrix.diagonal().min() < 0 or abs(matrix).max() > 1e250:
        return False
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    scaled = matrix / scale / scale[:, None]
    return bool(np.allclose(scaled, scaled.T) and np.linalg.eigvalsh(scaled)[0] > -1e-8)


Source = SiteTable | Scatter


@dataclass(frozen=True)
class Reading:
    """How to read the files. With no `columns`: all that hold numbers at every site."""

    warn: Warn
    columns: Sequence[str] = ()
    ignored: Sequence[str] = ()
    site_column: str | None = None
    decimal: Mark | None = None


def gather(paths: Sequence[Path], reading: Reading) -> tuple[Scatter, dict[str, int]]:
    """Return the summed statistics, and each site's number of rows."""
    sources = [each for path in paths for each in _open(path, reading)]
    columns = _columns(sources, reading)
    sites = [(name, _scatter(name, source, columns, reading)) for name, source in sources]
    for (first, one), (second, other) in combinations(sites, 2):
        if one.rows == other.rows and np.allclose(one.matrix, other.matrix, rtol=1e-9, atol=0):
            raise InputError(f"{first} and {second} hold the same data. Give each site once.")
    total = add_up([site for _, site in sites], columns)
    if not reading.columns and (constant := total.constant_columns()):
        reading.warn(f"Left out, as constant within each site: {some_of(constant, 8)}.")
        total = total.select(_at_least_two([name for name in columns if name not in constant]))
    return total, {name: site.rows for name, site in sites}


def save_statistics(paths: Sequence[Path], out: Path, reading: Reading) -> Scatter:
    """Turn one site's table into a statistics file, and return what it holds."""
    sources = [each for path in paths for each in _open(path, reading)]
    if len(sources) > 1 or not isinstance(table := sources[0][1], SiteTable):
        raise InputError("A statistics file describes one site. Give one table.")
    columns = _columns(sources, reading)
    values = table.values(columns, reading.decimal, reading.warn)
    write_statistics(out, columns, values)
    return Scatter.of(columns, values)


def _open(path: Path, reading: Reading) -> list[tuple[str, Source]]:
    try:
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise InputError(f"{path} is over {MAX_MANIFEST_BYTES:,} bytes. Drop unused columns.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a file a site.") from None
    if path.suffix.lower() == ".json" or content[:100].lstrip().startswith(b"{"):
        return [(str(path), read_statistics(content, str(path)))]
    table = read_site_table(content, str(path), reading.warn)
    tables = table.split_by(reading.site_column) if reading.site_column else [table]
    return [(each.name, each) for each in tables]


def _columns(sources: Sequence[tuple[str, Source]], reading: Reading) -> list[str]:
    named = [name for _, source in sources for name in _names(source)]
    spelling = {class_key(name): name for name in reversed(named)}
    for name in [*reading.columns, *reading.ignored]:
        if class_key(name) not in spelling:
            raise InputError(f"There is no column '{name}'. {suggest(name, set(named))}")
    ignored = set(map(class_key, reading.ignored))
    keys = [k for k in dict.fromkeys(map(class_key, reading.columns or named)) if k not in ignored]
    for site, source in sources if not reading.columns else ():
        numeric = set(map(class_key, source.columns))
        if lacking := [spelling[key] for key in keys if key not in numeric]:
            reading.warn(f"Left out, since {site} gives no numbers for it: {some_of(lacking, 8)}.")
        keys = [key for key in keys if key in numeric]
    return _at_least_two([spelling[key] for key in keys])


def _names(source: Source) -> list[str]:
    return list(filter(None, source.header if isinstance(source, SiteTable) else source.columns))


def _at_least_two(columns: list[str]) -> list[str]:
    if len(columns) < 2:
        raise InputError(
            f"The analysis needs two columns of numbers that every site has, and found "
            f"{len(columns)}. Give the columns the same names everywhere."
        )
    return columns


def _scatter(name: str, source: Source, columns: Sequence[str], reading: Reading) -> Scatter:
    if isinstance(source, SiteTable):
        return Scatter.of(columns, source.values(columns, reading.decimal, reading.warn))
    held = set(map(class_key, source.columns))
    if lacking := [column for column in columns if class_key(column) not in held]:
        raise InputError(f"{name} has no column {some_of(lacking)}. Ask the site to include it.")
    return source.select(columns)
