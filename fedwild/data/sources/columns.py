"""A manifest's header: which column holds what."""

import re
from dataclasses import dataclass

from fedwild.data.classes import class_key, tidy_name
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
