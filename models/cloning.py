"""Copies a model's structure, several times faster than building it again."""

from typing import Any, TypeVar

from torch import nn

Module = TypeVar("Module", bound=nn.Module)


def twin_of(model: Module) -> Module:
    """Return new modules that share the model's tensors, and all else that is no container."""
    twin: Module = _copied(model, {})
    return twin


def _copied(value: Any, twins: dict[int, nn.Module]) -> Any:
    if isinstance(value, dict):
        return (
            type(value)((k, _copied(v, twins)) for k, v in value.items())
            if value
            else type(value)()
        )
    if type(value) in (list, set):
        return type(value)(_copied(each, twins) for each in value)
    if not isinstance(value, nn.Module):
        return value
    if id(value) not in twins:
        twins[id(value)] = object.__new__(type(value))
        vars(twins[id(value)]).update(_copied(vars(value), twins))
    return twins[id(value)]
