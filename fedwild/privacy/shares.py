"""The weights that sites may have in a secure sum of model updates, so that none stands out."""

import math
from collections.abc import Collection, Iterator, Mapping

from fedwild.privacy.masks import MINIMUM_MEMBERS

LARGEST_LEAD = 4
"""The largest share is at most this many times the total of all but the two largest."""


def opened_level(levels: Collection[int]) -> int:
    """Return the widest level whose weights three of these sites train. Only those are sent."""
    return sorted(levels)[MINIMUM_MEMBERS - 1]


def are_balanced(shares: Mapping[str, float], levels: Mapping[str, int]) -> bool:
    """Say whether the bound holds for every opened weight, among the sites that train it."""
    groups = ([shares[name] for name in names] for names in _trainers(levels))
    return all(0 < max(group) <= _cap(group) * (1 + 1e-9) for group in groups)


def balanced(shares: Mapping[str, float], levels: Mapping[str, int]) -> dict[str, float]:
    """Return shares that sum to 1, with the largest lowered as far as the bound needs."""
    capped = {name: shares[name] for name in levels}
    # A larger group has a higher cap, so it never disturbs a smaller one.
    for names in _trainers(levels):
        cap = _cap([capped[name] for name in names])
        capped |= {name: min(capped[name], cap) for name in names}
    total = math.fsum(capped.values())
    return {name: share / total for name, share in capped.items()}


def _cap(shares: list[float]) -> float:
    return LARGEST_LEAD * math.fsum(sorted(shares)[: 1 - MINIMUM_MEMBERS])


def _trainers(levels: Mapping[str, int]) -> Iterator[list[str]]:
    """Yield each set of sites that trains some opened weight. A level holds every narrower one."""
    widest = opened_level(levels.values())
    for limit in sorted({level for level in levels.values() if level >= widest}):
        yield [name for name, level in levels.items() if level <= limit]
