"""Invites `round.sites` sites, drawn uniformly."""

from collections.abc import Iterator, Sequence
from random import Random

from fedwild.config.sections import RoundOptions
from fedwild.participant import Participant


def objections(options: RoundOptions) -> Iterator[str]:
    """Yield what is wrong with the options."""
    if options.sites is None:
        yield f"round.selection={options.selection} needs a number of sites. Set round.sites=N."


def select(
    sites: Sequence[Participant], options: RoundOptions, random: Random
) -> list[Participant]:
    """Return a uniform sample."""
    return random.sample(sites, min(options.sites or len(sites), len(sites)))
