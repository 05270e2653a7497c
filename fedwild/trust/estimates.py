"""Shares with their support and 95% intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

Z = 1.959963984540054
CLAMP_BIAS = 1 / math.sqrt(2 * math.pi)
"""The most, in standard deviations, that setting negative noised counts to 0 adds on average."""
CLEAR_OF_ZERO = 3
"""A count this many standard deviations above 0 is taken to be free of that bias."""
CLEAR_OF_NOISE = 5
"""A class with this many standard deviations' worth of noised cases has a recall worth stating."""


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

    @property
    def ends(self) -> list[float]:
        """The interval as a summary holds it."""
        return [self.low, self.high]


def wilson(value: float, n: int, design_effect: float = 1) -> Estimate:
    """Return a share with Wilson's (1927) score interval, which holds up at small n.

    `design_effect` images count as one, where they are not independent.
    """
    worth = n / design_effect
    return Estimate(value, n, _score_interval(value * worth, (1 - value) * worth, 0))


def pool(shares: Iterable[tuple[float | None, int]], design_effect: float = 1) -> Estimate | None:
    """Return the share over several (share, support) pairs; None if none is defined."""
    known = [(value, n) for value, n in shares if value is not None and n]
    total = sum(n for _, n in known)
    mean = sum(value * n for value, n in known) / (total or 1)
    return wilson(mean, total, design_effect) if total else None


def share_of(scores: Iterable[Mapping[str, Any]], metric: str) -> Estimate | None:
    """Return a metric's mean over the images of several domains or sites."""
    scores = list(scores)
    shares = ((score["metrics"].get(metric), score["n"]) for score in scores)
    return pool(shares, design_effect_of(scores))


def design_effect_of(scores: Sequence[Mapping[str, Any]]) -> float:
    """Return the design effect of several scores, or of a class's rows in them, together."""
    inflated = sum(each["n"] * each.get("design_effect", 1) for each in scores)
    return max(1.0, float(inflated / (sum(each["n"] for each in scores) or 1)))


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


def mean_of(shares: Sequence[Estimate]) -> Estimate:
    """Return the plain mean of independent shares.

    Their intervals' distances on each side add in squares (MOVER: Zou, Huang and Zhang, 2009).
    """
    mean, count = fmean(each.value for each in shares), len(shares)
    below = math.hypot(*(each.value - each.low for each in shares)) / count
    above = math.hypot(*(each.high - each.value for each in shares)) / count
    ends = max(0.0, mean - below), min(1.0, mean + above)
    return Estimate(mean, sum(each.n for each in shares), ends)


class Balanced(NamedTuple):
    """Mean recall over the classes that have cases, and how that stands to guessing."""

    estimate: Estimate | None = None
    guessing: float | None = None
    """What any answer scores that ignores the image."""
    is_better: bool | None = None
    """The interval lies above `guessing`. Cases of a single class cannot tell."""

    @property
    def value(self) -> float | None:
        return self.estimate.value if self.estimate else None


def balanced(by_class: Mapping[str, Mapping[str, Any]]) -> Balanced:
    """Return the balanced accuracy of a score's exact `by_class`."""
    recalls = [_recall(row) for row in by_class.values() if row["n"]]
    return _against_guessing(recalls) if recalls else Balanced()


def noised_balanced(classes: Sequence[Sequence[tuple[float, float]]], std: float) -> Balanced:
    """Return the same from each class's noised (right, wrong) counts at each site.

    Noise hides which classes have cases, so there is a figure only if all clearly do. The verdict
    needs no such knowledge: a model beats guessing if its recalls add up to more than 1.
    """
    recalls, sites = [], len(classes[0])
    for counts in classes:
        right, wrong = map(sum, zip(*counts, strict=True))
        plain = Estimate(right / (right + wrong or 1), round(right + wrong))
        recalls.append(noised_share(plain, counts, std))
    least = std * (2 * CLAMP_BIAS * sites + CLEAR_OF_NOISE * math.sqrt(sites))
    if all(each.n >= least for each in recalls):
        return _against_guessing(recalls)
    # A class that may have no cases adds only the least that its counts allow.
    sure = [each if each.n >= least else Estimate(each.low, each.n) for each in recalls]
    return Balanced(is_better=_against_guessing(sure).is_better)


def _recall(row: Mapping[str, Any]) -> Estimate:
    """Without the continuity correction, guessing would pass too often where classes are small."""
    value, n, effect = row["sensitivity"], row["n"], row.get("design_effect", 1)
    step = 0.5 / n
    ends = wilson(max(0, value - step), n, effect).low, wilson(min(1, value + step), n, effect).high
    return Estimate(value, n, ends)


def _against_guessing(recalls: Sequence[Estimate]) -> Balanced:
    mean, guessing = mean_of(recalls), 1 / len(recalls)
    return Balanced(mean, guessing, mean.low > guessing if len(recalls) > 1 else None)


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
