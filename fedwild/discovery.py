"""Finds parts by name: a part is a module, imported only when it is chosen."""

import pkgutil
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import cast

from fedwild.errors import InputError, suggest


def part_names(package: str) -> list[str]:
    """List the parts in a package without importing them."""
    return list(_listed(package))


def load_part(package: str, name: str, kind: str) -> ModuleType:
    """Import a part. Only listed names are imported, so a name from the network is safe."""
    known = part_names(package)
    if name not in known:
        raise InputError(f"Unknown {kind} '{name}'. {suggest(name, known)}")
    return import_module(f"{package}.{name}")


@cache
def _listed(package: str) -> list[str]:
    # Not even the package is imported, since some import torch.
    folders = cast(ModuleSpec, find_spec(package)).submodule_search_locations
    return sorted(module.name for module in pkgutil.iter_modules(folders))
