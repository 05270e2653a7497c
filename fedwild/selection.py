"""The ways to choose a round's sites, by `round.selection`."""

from collections.abc import Callable, Iterator, Sequence
from random import Random

from fedwild.config.sections import RoundOptions
from fedwild.discovery import SELECTORS, added_parts, find_part
from fedwild.messages.protocol import Participant

Select = Callable[[Sequence[Participant], int, Random], Sequence[Participant]]


def _by_speed(sites: Sequence[Participant], count: int, random: Random) -> Sequence[Participant]:
    """Draw in proportion to speed. Always taking the fastest would leave slow domains out."""
    # A simulated site has no measured time, so its number of images stands in.
    race = sorted(sites, key=lambda site: random.expovariate(1) * (site.seconds or site.count))
    return race[:count]


BUILT_IN: dict[str, Select] = {
    "all": lambda sites, count, random: sites,
    "by_speed": _by_speed,
    "random": lambda sites, count, random: random.sample(sites, count),
}


def select(
    sites: Sequence[Participant], options: RoundOptions, random: Random
) -> list[Participant]:
    """Return the sites to invite."""
    return list(_selector(options)(sites, min(options.sites or len(sites), len(sites)), random))


def selection_objections(options: RoundOptions) -> Iterator[str]:
    """Yield what is wrong with the options."""
    _selector(options)
    if options.selection == "all" and options.sites is not None:
        yield "round.sites is set, but round.selection=all invites every site. Set it to random."
    if options.selection not in ("all", *added_parts(SELECTORS)) and options.sites is None:
        yield f"round.selection={options.selection} needs a number of sites. Set round.sites=N."


def _selector(options: RoundOptions) -> Select:
    return find_part(SELECTORS, BUILT_IN, options.selection, "round.selection")
