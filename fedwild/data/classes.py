"""Class names: when two spellings are one class, and the federation's one list of them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from fedwild.errors import InputError

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u200e\u200f\u2060\ufeff\u00ad"))
UNLABELLED = "unlabelled"
_NO_LABEL = (UNLABELLED, "unlabeled")
_BACKGROUND = ("0", "background", "_background_", "__background__", "bg", "#000000")


def tidy_name(name: str) -> str:
    """Return the name in composed form, with single spaces inside and none around."""
    text = name.encode(errors="backslashreplace").decode()  # File names need not be UTF-8.
    return " ".join(unicodedata.normalize("NFC", text.translate(_INVISIBLE)).split())


@lru_cache(maxsize=4096)
def class_key(name: str) -> str:
    """Return what is equal for names that differ only in case, spaces or Unicode form."""
    folded = unicodedata.normalize("NFKC", tidy_name(name)).casefold()
    return "".join(unicodedata.normalize("NFKC", folded).split())


def means_no_label(name: str) -> bool:
    """Say whether images that are filed under this name have no class."""
    return class_key(name) in _NO_LABEL


def is_background(name: str) -> bool:
    """Say whether a mask's class of this name is what surrounds the objects."""
    return class_key(name) in _BACKGROUND


def natural_order(name: str) -> tuple[list[tuple[int, str]], str]:
    """A sort key that puts '2' before '10', whatever the spelling."""
    key = class_key(name)
    pieces = re.split(r"([0-9]+)", key)
    digits_by_value = [
        (len(piece.lstrip("0")), piece.lstrip("0")) if index % 2 else (0, piece)
        for index, piece in enumerate(pieces)
    ]
    return digits_by_value, key


def distinct_names(names: Iterable[str]) -> list[str]:
    """Return one spelling of each name, in natural order, whatever order they came in."""
    spellings = {class_key(name): name for name in sorted(map(tidy_name, set(names)))}
    return sorted(spellings.values(), key=natural_order)


def refuse_ambiguity(names: Iterable[str], where: str) -> None:
    """Refuse names kept side by side that would match: 'A' and 'a' may be two classes."""
    seen: dict[str, str] = {}
    for name in sorted(set(names)):
        if (other := seen.setdefault(class_key(name), name)) != name:
            raise InputError(
                f"{where} has both {other!r} and {name!r}, which differ only in case, spaces or "
                "Unicode form. Merge them if they are the same, or else rename one."
            )


def merge_classes(per_site: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the federation's class list: every site's classes, matched by name."""
    for site, names in per_site.items():
        refuse_ambiguity(names, f"Site '{site}'")
    return distinct_names(name for names in per_site.values() for name in names)
