"""Finds parts by name: a part is a module, imported only when it is chosen, or a plug-in's."""

import pkgutil
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from fedwild.errors import InputError, suggest

METHODS, TASKS, BACKBONES = "fedwild.methods", "fedwild.tasks", "models.backbones"
DATA_SOURCES, SELECTORS = "fedwild.data.sources", "fedwild.selection"
PLUGIN_SUFFIX = ".py"
Part = TypeVar("Part")


class Added(NamedTuple):
    """A plug-in's part."""

    part: Any
    plugin: str
    code: bytes
    """Something that changes when the plug-in does."""


_ADDED: dict[str, dict[str, Added]] = defaultdict(dict)


def part_names(package: str) -> list[str]:
    """List the parts in a package without importing them."""
    return [*_listed(package), *_ADDED[package]]


def load_part(package: str, name: str, kind: str) -> Any:
    """Import a part. Only listed names are imported, so a name from the network is safe."""
    found = find_part(package, {each: each for each in _listed(package)}, name, kind)
    return found if name in _ADDED[package] else import_module(f"{package}.{name}")


def find_part(package: str, built_in: Mapping[str, Part], name: str, kind: str) -> Part:
    """Return one of FedWild's own parts, or a plug-in's."""
    if name in _ADDED[package]:
        return cast(Part, _ADDED[package][name].part)
    if name not in built_in:
        raise InputError(
            f"Unknown {kind} '{name}'. {suggest(name, [*built_in, *_ADDED[package]])} If it is "
            "your own, name its file in plugins=[...]."
        )
    return built_in[name]


@cache
def classes_in(module_name: str, base: type[Part]) -> list[type[Part]]:
    """Return the subclasses of `base` that a module defines."""
    defined = vars(import_module(module_name)).values()
    return [
        each
        for each in defined
        if isinstance(each, type) and issubclass(each, base) and each.__module__ == module_name
    ]


def add_part(package: str, name: str, added: Added, taken: Collection[str]) -> None:
    """Enter a plug-in's part, unless one of FedWild's own has its name."""
    if name in taken and name not in _ADDED[package]:
        raise InputError(
            f"The plug-in '{added.plugin}' defines '{name}', which FedWild has too. Rename it, or "
            "begin its name with _ if it is only a helper."
        )
    _ADDED[package][name] = added


def code_of(package: str, name: str) -> bytes:
    """Return something that changes when an added part's plug-in does."""
    return _ADDED[package][name].code


def plugin_name(entry: str) -> str:
    """Return what sites know a plug-in by: a file's stem, or the entry point's name."""
    return Path(entry).stem if entry.endswith(PLUGIN_SUFFIX) else entry


def added_parts(package: str) -> dict[str, str]:
    """Return the plug-in that each of a package's added parts came from."""
    return {name: each.plugin for name, each in _ADDED[package].items()}


@cache
def _listed(package: str) -> list[str]:
    # Not even the package is imported, since some import torch.
    folders = cast(ModuleSpec, find_spec(package)).submodule_search_locations
    return sorted(module.name for module in pkgutil.iter_modules(folders))


def subpackages(package: str) -> list[str]:
    """List the folders in a package, such as the families of tasks."""
    modules = pkgutil.iter_modules(import_module(package).__path__, f"{package}.")
    return [module.name for module in modules if module.ispkg]
