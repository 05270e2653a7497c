"""Reads `key=value` arguments in Hydra's syntax, and lets paths and names stay plain text."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from fedwild.config.schema import Config
from fedwild.config.validation import dotted_keys
from fedwild.errors import InputError

TEXT_KEYS = {
    key for key, field in dotted_keys(Config).items() if field.annotation in (str, str | None)
}


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Return each override's value by its dotted key. A later one wins."""
    return dict(_parse(override) for override in overrides)


def _parse(override: str) -> tuple[str, Any]:
    key, equals, text = override.lstrip("+").partition("=")
    if not (key and equals):
        raise InputError(f"'{override}' is not an override. Write key=value, as in rounds=3.")
    if key in TEXT_KEYS and text != "null" and not text.startswith(("'", '"')):
        # Hydra's grammar would refuse `my photos (2)` and turn a domain `1.50` into a number.
        return key, text
    if key == "plugins" and not any(quote in text for quote in "'\""):
        return key, [each.strip() for each in text.strip("[]").split(",") if each.strip()]
    try:
        parsed = OverridesParser.create().parse_override(f"{key}={text}")
    except HydraException:
        raise InputError(
            f"Cannot read '{override}'. Write key=value, a list as key=[a,b], and text with "
            "spaces or signs in quotes."
        ) from None
    if parsed.is_sweep_override():
        raise InputError(f"'{override}' gives several values. For a list, write {key}=[{text}].")
    return key, parsed.value()
