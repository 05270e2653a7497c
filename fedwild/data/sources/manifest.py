"""A manifest: a table with a row for each image."""

import posixpath
import re
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from typing import NoReturn

from fedwild.data import limits
from fedwild.data.classes import class_key, tidy_name
from fedwild.data.contract import Split
from fedwild.data.files import Files, Unreadable, is_leftover
from fedwild.data.listing import Entry, Listing, Problem, some_of, split_named
from fedwild.data.sources.tables import Table, read_table
from fedwild.errors import InputError

# A role's own name wins over the other names that it goes by.
_NAMES = {
    "path": ("path", "filepath", "imagepath", "filename", "file", "image"),
    "label": ("label", "class"),
    "domain": ("domain",),
    "site": ("site",),
    "split": ("split",),
    "group": ("group",),
}
_LIKE_A_GROUP = re.compile(r"(patient|subject|person|video|study|case|slide|group)(id|no|number)?")


@dataclass(frozen=True)
class Columns:
    """The position of each role, and of each other column by its name."""

    roles: dict[str, int]
    attributes: dict[str, int]

    def likely_group(self) -> str | None:
        """Return a column that looks like a group, if none was declared."""
        likely = (name for name in self.attributes if _LIKE_A_GROUP.fullmatch(_key(name)))
        return None if "group" in self.roles else next(likely, None)


def is_header(cells: list[str]) -> bool:
    """Tell whether the row names both required columns."""
    return {"path", "label"} <= _find_roles(cells).keys()


def find_columns(header: list[str], name: str) -> Columns:
    """Return the columns of this header, or refuse it if a role appears twice."""
    roles = _find_roles(header)
    keys = list(map(_key, header))
    for role, index in roles.items():
        if keys.count(keys[index]) > 1:
            raise InputError(f"{name} has two '{role}' columns. Rename or remove one.")
    others = (index for index, key in enumerate(keys) if key and index not in roles.values())
    return Columns(roles, {tidy_name(header[index]): index for index in others})


def _find_roles(cells: list[str]) -> dict[str, int]:
    keys = list(map(_key, cells))
    found = {role: [name for name in names if name in keys] for role, names in _NAMES.items()}
    return {role: keys.index(names[0]) for role, names in found.items() if names}


def _key(title: str) -> str:
    return re.sub(r"[\W_]", "", class_key(title))


SUFFIXES = frozenset({"csv", "tsv", "tab", "txt", "xlsx", "xlsm", "xls"})
_LIKE_NO_LABEL = frozenset({"na", "n/a", "#n/a", "nan", "null", "?", "-"})


def list_manifest(files: Files, path: str, default_domain: str) -> Listing:
    """List the images of the manifest at `path`. Its paths start from its own folder."""
    name, folder = PurePosixPath(path).name, posixpath.dirname(path)
    try:
        with files.open(path, limits.MAX_MANIFEST_BYTES) as file:
            content = file.read()
    except Unreadable as error:
        raise InputError(f"Cannot read {name}: {error}. Check the file.") from None
    table = read_table(content, name, is_header)
    if table is None:
        raise InputError(
            f"{name} has no header with 'path' and 'label' columns. Add one above the rows, "
            "and separate the columns with commas, semicolons or tabs."
        )
    return _Reader(files, table, name, folder, default_domain).read()


def _locate(files: Files, folder: str, cell: str) -> str:
    return files.respell(posixpath.normpath(posixpath.join(folder, cell.replace("\\", "/"))))


class _Spellings:
    """Gives all spellings of a name as the first one seen."""

    def __init__(self) -> None:
        self._seen: dict[str, dict[str, None]] = {}
        self.unify = cache(self._unify)

    def _unify(self, name: str) -> str:
        spellings = self._seen.setdefault(class_key(name), {})
        spellings[tidy_name(name)] = None
        return next(iter(spellings))

    def merged(self) -> list[str]:
        return [" = ".join(map(repr, names)) for names in self._seen.values() if len(names) > 1]


class _Reader:
    def __init__(self, files: Files, table: Table, name: str, folder: str, domain: str) -> None:
        self._table, self._name, self._folder, self._default_domain = table, name, folder, domain
        self._columns = find_columns(table.header, name)
        self._listing = Listing(files, attributes=tuple(self._columns.attributes))
        self._names = {role: _Spellings() for role in ("label", "domain", "site")}
        # Cached, so that a million rows share one copy of each name.
        self._key, self._tidy = cache(class_key), cache(tidy_name)
        self._split_named = cache(split_named)
        self._listed: dict[tuple[str, str, Split | None], str] = {}
        self._first_blank: dict[str, int] = {}
        self._filled: set[str] = set()
        self._row = 0

    def read(self) -> Listing:
        for number, cells in self._table.rows:
            self._row = number
            if cells != self._table.header:  # Files that were joined repeat it.
                self._add_row(cells)
        if not self._listing.domains:
            raise InputError(f"{self._name} has no row with both a path and a label. Add some.")
        self._listing.notes += self._notes()
        return self._listing

    def _add_row(self, cells: list[str]) -> None:
        width = len(self._table.header)
        if any(cells[width:]):
            self._refuse("it has more cells than the header. Quote cells that hold the separator")
        cells += [""] * (width - len(cells))
        row = {role: cells[index] for role, index in self._columns.roles.items()}
        if not row["path"]:
            self._report(self._name, "has no path")
            return
        path = _locate(self._listing.files, self._folder, row["path"])
        if is_leftover(posixpath.basename(path)):
            self._listing.ignored.append(path)
        elif not self._key(row["label"]):
            self._report(path, "has no label")
        else:
            self._add_image(path, row, cells)

    def _add_image(self, path: str, row: dict[str, str], cells: list[str]) -> None:
        domain = self._listing.domain(self._owner("domain", row) or self._default_domain)
        entry = Entry(
            path=path,
            label=self._tidy(row["label"]),
            split=self._split(row.get("split", "")),
            site=self._owner("site", row),
            group=self._key(row.get("group", "").removesuffix(".0")),  # As pandas may write an id.
            attributes=tuple(self._key(cells[i]) for i in self._columns.attributes.values()),
        )
        label = self._names["label"].unify(entry.label)
        earlier = self._listed.get(key := (path, domain.name, entry.split))
        if earlier is None:
            self._listed[key] = label
            domain.entries.append(entry)
            domain.classes.add(entry.label)
        elif earlier == label:
            self._report(path, "repeats an earlier row")
        else:
            self._refuse(f"{path} is both '{earlier}' and '{entry.label}'. Keep one label")

    def _owner(self, role: str, row: dict[str, str]) -> str:
        """Return the row's domain or site. A column that is used must be filled throughout."""
        if name := self._names[role].unify(row.get(role, "")):
            self._filled.add(role)
        else:
            self._first_blank.setdefault(role, self._row)
        if role in self._filled and role in self._first_blank:
            self._row = self._first_blank[role]
            self._refuse(f"it has no {role}, but other rows do. Fill in every row's {role}")
        return name

    def _split(self, cell: str) -> Split | None:
        if cell and self._split_named(cell) is None:
            self._refuse(f"'{cell}' is not a split. Write train, val or test, or leave it blank")
        return self._split_named(cell)

    def _notes(self) -> list[str]:
        notes = [
            f"{self._name}: spellings read as one {role}: {some_of(merged)}."
            for role, spellings in self._names.items()
            if (merged := spellings.merged())
        ]
        labels = {label for domain in self._listing.domains.values() for label in domain.classes}
        if doubtful := sorted(label for label in labels if class_key(label) in _LIKE_NO_LABEL):
            notes.append(
                f"{self._name}: '{doubtful[0]}' is read as a class. "
                "If it means no label, leave those cells blank."
            )
        if column := self._columns.likely_group():
            notes.append(
                f"{self._name}: images with the same '{column}' may fall in different splits. "
                "To keep them together, rename that column to 'group'."
            )
        return notes

    def _report(self, path: str, fault: str) -> None:
        self._listing.problems.append(Problem(path, f"row {self._row} {fault}"))

    def _refuse(self, fault: str) -> NoReturn:
        raise InputError(f"{self._name}, row {self._row}: {fault}.")
