"""Invites `round.sites` sites, drawn in proportion to how fast each finishes a round.

Always taking the fastest would leave the slow sites' domains out of the model.
"""

from collections.abc import Sequence
from random import Random

from fedwild.config.sections import RoundOptions
from fedwild.participant import Participant
from fedwild.selection.random import objections

__all__ = ["objections", "select"]


def select(
    sites: Sequence[Participant], options: RoundOptions, random: Random
) -> list[Participant]:
    """Return a weighted sample without replacement, as a race of exponential clocks."""
    # A simulated site has no measured time, so its number of images stands in.
    race = sorted(sites, key=lambda site: random.expovariate(1) * (site.seconds or site.count))
    return race[: options.sites]
