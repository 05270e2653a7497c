"""Refuses an unsound combination of parts before any training."""

from collections.abc import Iterator

from fedwild.config.schema import Config
from fedwild.discovery import load_part
from fedwild.errors import InputError
from fedwild.methods import Trait

SINGLE_ROLES = {
    Trait.PRUNES: "prune the model",
    Trait.WEIGHS_SITES: "weigh the sites",
    Trait.REPLACES_STEP: "replace the training step",
}


def require_sound(config: Config) -> None:
    """Raise InputError with every objection to the config's combination of parts."""
    if objections := list(_objections(config)):
        raise InputError("\n".join(objections))


def _objections(config: Config) -> Iterator[str]:
    for trait, role in SINGLE_ROLES.items():
        if len(rivals := config.providers(trait)) > 1:
            yield f"{' and '.join(rivals)} each {role}. Keep one: add without=[{rivals[0]}]."
    for card in config.methods.values():
        yield from card.objections(config)
    selection = load_part("fedwild.selection", config.round.selection, "round.selection")
    yield from selection.objections(config.round)
