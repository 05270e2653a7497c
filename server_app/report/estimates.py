"""Shares with their support and 95% intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Z = 1.959963984540054
CLAMP_BIAS = 1 / math.sqrt(2 * math.pi)
"""The most, in standard deviations, that setting negative noised counts to 0 adds on average."""
CLEAR_OF_ZERO = 3
"""A count this many standard deviations above 0 is taken to be free of that bias."""


@dataclass(frozen=True)
class Estimate:
    """A share of `n` images."""

    value: float
    n: int
    interval: tuple[float, float] | None = None

    @property
    def low(self) -> float:
        return self.interval[0] if self.interval else self.value

    @property
    def high(self) -> float:
        return self.interval[1] if self.interval else self.value


def wilson(value: float, n: int) -> Estimate:
    """Return a share with Wilson's (1927) score interval, which holds up at small n."""
    return Estimate(value, n, _score_interval(value * n, (1 - value) * n, 0))


def pool(shares: Iterable[tuple[float | None, int]]) -> Estimate | None:
    """Return the share over several (share, support) pairs; None if none is defined."""
    known = [(value, n) for value, n in shares if value is not None and n]
    total = sum(n for _, n in known)
    return wilson(sum(value * n for value, n in known) / total, total) if total else None


def share_of(scores: Iterable[Mapping[str, Any]], metric: str) -> Estimate | None:
    """Return a metric's mean over the images of several domains or sites."""
    return pool((score["metrics"].get(metric), score["n"]) for score in scores)


def noised_share(plain: Estimate, sites: Sequence[tuple[float, float]], std: float) -> Estimate:
    """Widen an interval for the noise that each site added to its (right, wrong) counts."""
    variance = max(1, len(sites)) * std**2
    right, wrong = plain.value * plain.n, (1 - plain.value) * plain.n
    right_bias, wrong_bias = (
        CLAMP_BIAS * std * sum(site[side] < CLEAR_OF_ZERO * std for site in sites)
        for side in (0, 1)
    )
    low, _ = _score_interval(max(0, right - right_bias), wrong, variance)
    _, high = _score_interval(right, max(0, wrong - wrong_bias), variance)
    return Estimate(plain.value, plain.n, (low, high))


def difference(first: Estimate, second: Estimate) -> tuple[float, float, float]:
    """Return first - second, and the ends of Newcombe's (1998) interval for unpaired shares."""
    gap = first.value - second.value
    below = math.hypot(first.value - first.low, second.high - second.value)
    above = math.hypot(first.high - first.value, second.value - second.low)
    return gap, gap - below, gap + above


def _score_interval(right: float, wrong: float, noise: float) -> tuple[float, float]:
    """Return the p for which (right - n·p)² ≤ z²(n·p(1-p) + noise·(p² + (1-p)²))."""
    n = right + wrong
    a = n**2 + Z**2 * (n - 2 * noise)
    b = 2 * right * n + Z**2 * (n - 2 * noise)
    c = right**2 - Z**2 * noise
    if a <= 0:
        return 0.0, 1.0  # The noise drowns the counts.
    reach = math.sqrt(max(0, b**2 - 4 * a * c))
    return max(0.0, (b - reach) / (2 * a)), min(1.0, (b + reach) / (2 * a))
