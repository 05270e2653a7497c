"""Invites every site."""

from collections.abc import Iterator, Sequence
from random import Random

from fedwild.config.sections import RoundOptions
from fedwild.participant import Participant


def objections(options: RoundOptions) -> Iterator[str]:
    """Yield what is wrong with the options."""
    if options.sites is not None:
        yield "round.sites is set, but round.selection=all invites every site. Set it to random."


def select(
    sites: Sequence[Participant], options: RoundOptions, random: Random
) -> list[Participant]:
    """Return every site."""
    return list(sites)
