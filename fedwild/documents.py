"""Nested dictionaries of plain values, as JSON and YAML files hold them."""

from collections.abc import Iterator
from typing import Any

import yaml
from typing_extensions import TypedDict  # Before Python 3.12, pydantic reads only this one.

Notes = dict[str, Any]


class Choice(TypedDict):
    """A setting that was planned from the data."""

    value: Any
    reason: str


def leaves(document: Notes, separator: str = ".") -> Iterator[tuple[str, Any]]:
    """Yield each value of nested dictionaries, with the keys that lead to it joined."""
    for key, value in document.items():
        if isinstance(value, dict):
            yield from ((f"{key}{separator}{k}", leaf) for k, leaf in leaves(value, separator))
        else:
            yield key, value


class UniqueKeyLoader(yaml.SafeLoader):
    """Refuses a key that is given twice, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if (name := str(key.value)) in lines:
                raise yaml.YAMLError(
                    f"'{name}' is given twice, on lines {lines[name]} and "
                    f"{key.start_mark.line + 1}, and one would hide the other. Merge them."
                )
            lines[name] = key.start_mark.line + 1
        return super().construct_mapping(node, deep)
