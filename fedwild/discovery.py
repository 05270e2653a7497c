"""Finds parts by name: a part is a module, imported only when it is chosen, or a plug-in's."""

import pkgutil
from collections import defaultdict
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from typing import Any, NamedTuple, cast

from fedwild.errors import InputError, suggest

DATA_SOURCES = "fedwild.data.sources"


class Added(NamedTuple):
    """A plug-in's part, which has the attributes of a module of its package."""

    part: Any
    plugin: str


_ADDED: dict[str, dict[str, Added]] = defaultdict(dict)


def part_names(package: str) -> list[str]:
    """List the parts in a package without importing them."""
    return [*_listed(package), *_ADDED[package]]


def load_part(package: str, name: str, kind: str) -> Any:
    """Import a part. Only listed names are imported, so a name from the network is safe."""
    if name in _ADDED[package]:
        return _ADDED[package][name].part
    if name not in _listed(package):
        raise InputError(
            f"Unknown {kind} '{name}'. {suggest(name, part_names(package))} If it is your own, "
            "name its file in plugins=[...]."
        )
    return import_module(f"{package}.{name}")


def add_part(package: str, name: str, part: Any, plugin: str) -> None:
    """Enter a plug-in's part."""
    if name in _listed(package):
        raise InputError(
            f"The plug-in '{plugin}' defines '{name}', which FedWild has too. Rename it, or begin "
            "its name with _ if it is only a helper."
        )
    _ADDED[package][name] = Added(part, plugin)


def added_parts(package: str) -> dict[str, str]:
    """Return the plug-in that each of a package's added parts came from."""
    return {name: each.plugin for name, each in _ADDED[package].items()}


@cache
def _listed(package: str) -> list[str]:
    # Not even the package is imported, since some import torch.
    folders = cast(ModuleSpec, find_spec(package)).submodule_search_locations
    return sorted(module.name for module in pkgutil.iter_modules(folders))
