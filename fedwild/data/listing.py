"""What a source says about its images, before any is decoded."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from fedwild.data.classes import class_key
from fedwild.data.contract import Split
from fedwild.data.files import Files

LabelKind = Literal["class", "text", "findings", "number"]
"""What a table's labels are read as. The last two go in an entry's `details`."""
_SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


class Entry(NamedTuple):
    """One example: a file, and what its source says of it."""

    path: str
    label: str
    """Its class. Empty where the task gives an image none."""
    split: Split | None = None
    site: str = ""
    group: str = ""
    attributes: tuple[str, ...] = ()
    details: Any = None
    """Plain values that the reader needs to decode it, such as its boxes. Their `repr` is part of
    the cache's key."""
    companions: tuple[str, ...] = ()
    """The other files that decoding it reads, such as its mask."""
    grouped_by: str = ""
    """What gave its group, such as a column's title, if not the task's layout."""


class Problem(NamedTuple):
    """Something wrong with one file."""

    path: str
    problem: str


@dataclass
class Domain:
    """One domain's images, and the classes that it declares, empty ones included."""

    name: str
    entries: list[Entry] = field(default_factory=list)
    classes: set[str] = field(default_factory=set)
    attributes: tuple[str, ...] = ()
    """As the listing's."""


@dataclass
class Listing:
    """A whole data set. `attributes` names the values in each entry's `attributes`."""

    files: Files
    domains: dict[str, Domain] = field(default_factory=dict)
    attributes: tuple[str, ...] = ()
    ignored: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    """Files that are left out."""
    faults: list[Problem] = field(default_factory=list)
    """What was wrong with an annotation, and what was done about it. The image is kept."""
    notes: list[str] = field(default_factory=list)
    settings_used: set[str] = field(default_factory=set)
    """Those of `OF_TABLES` that some table was read by."""
    label_title: str = ""
    """The title of the column that gave the labels, if one did."""

    def domain(self, name: str) -> Domain:
        """Return the domain of this name, adding it if it is new."""
        if name not in self.domains:
            self.domains[name] = Domain(name, attributes=self.attributes)
        return self.domains[name]

    def find(self, name: str) -> Domain | None:
        """Return the domain that the name matches, whatever its case and spaces."""
        matches = (d for d in self.domains.values() if class_key(d.name) == class_key(name))
        return next(matches, None)


def split_named(name: str) -> Split | None:
    """Return the split that a folder or cell names, if any."""
    return _SPLIT_NAMES.get(class_key(name))


def some_of(items: Iterable[str], most: int = 3) -> str:
    """Return the first few items for a message, and how many more there are."""
    everything = list(items)
    more = f" and {len(everything) - most:,} more" if len(everything) > most else ""
    return ", ".join(everything[:most]) + more
