"""Turns pydantic's findings into one-line errors that name the key and the remedy."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from fedwild.errors import InputError, suggest

Model = TypeVar("Model", bound=BaseModel)


class InvalidSetting(InputError):
    """One key or value is wrong, whatever the other settings are."""


def validate(model: type[Model], document: Any, prefix: str = "") -> Model:
    """Return the validated document, or raise InputError for its first fault."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        kind = InputError if isinstance(faults[0]["input"], dict) else InvalidSetting
        raise kind(_explain(model, faults[0], prefix)) from None


def reject_unknown_keys(document: dict[str, Any], known: Sequence[str]) -> None:
    """Raise InputError for a top-level key that is not in `known`."""
    for key in document:
        if key not in known:
            raise InvalidSetting(f"Unknown key '{key}'. {suggest(str(key), known)}")


def dotted_keys(model: type[BaseModel], prefix: str = "") -> dict[str, Any]:
    """Return the pydantic field of every setting in a model, by its dotted key."""
    keys: dict[str, Any] = {}
    for name, field in model.model_fields.items():
        if field.exclude:
            continue
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys |= dotted_keys(field.annotation, _join([prefix, name]))
        else:
            keys[_join([prefix, name])] = field
    return keys


def _explain(model: type[BaseModel], fault: ErrorDetails, prefix: str) -> str:
    key = _join([prefix, *(part for part in fault["loc"] if isinstance(part, str))])
    if fault["type"] == "extra_forbidden":
        section, _, name = key.rpartition(".")
        return f"Unknown key '{key}'. {_siblings_hint(model, prefix, section, name)}"
    if fault["type"] == "missing":
        return f"The key '{key}' is missing. Add it."
    if fault["type"] == "model_type":
        return f"'{key}' is a group of keys. {_siblings_hint(model, prefix, key, '')}"
    reason = fault["msg"].removeprefix("Value error, ").rstrip(".")
    if fault["type"] == "list_type":
        reason += ", written like [a,b]"
    if isinstance(fault["input"], dict):
        return f"{key}: {reason}."
    return f"{key}={fault['input']!r} is not valid: {reason[0].lower()}{reason[1:]}."


def _siblings_hint(model: type[BaseModel], prefix: str, section: str, name: str) -> str:
    start = f"{section}." if section else ""
    siblings = {
        key.removeprefix(start).split(".")[0]
        for key in dotted_keys(model, prefix)
        if key.startswith(start)
    }
    return suggest(name, siblings) if siblings else f"{section} has no options."


def _join(parts: Iterable[str]) -> str:
    return ".".join(part for part in parts if part)
