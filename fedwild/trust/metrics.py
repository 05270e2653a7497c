"""How well a score separates two kinds of image: familiar from strange, or trained from fresh."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from fedwild.messages.wire import Channel


def auroc(familiar: Tensor, strange: Tensor) -> float:
    """Return the chance that a strange input scores above a familiar one; a tie counts half."""
    ordered = familiar.sort().values
    below = torch.searchsorted(ordered, strange)
    not_above = torch.searchsorted(ordered, strange, right=True)
    return float((below + not_above).double().mean()) / (2 * len(familiar))


def fpr95(familiar: Tensor, strange: Tensor) -> float:
    """Return the share of strange inputs accepted by the threshold that accepts 95% of familiar."""
    threshold = familiar.kthvalue(math.ceil(len(familiar) * 95 / 100)).values
    return float((strange <= threshold).double().mean())


SCORES = ("ood_score", "loss")
BINS = 32


def rank_counts(trained: Tensor, fresh: Tensor) -> Tensor:
    """Count both kinds of image in bins of equal size. No edge, and so no score, is in the result.

    A score that is undefined, or the same for all, gives no counts.
    """
    both = torch.cat([trained, fresh]).double()
    if not (len(trained) and len(fresh) and both.min() < both.max()):
        return torch.zeros(2, BINS, dtype=torch.float64)
    bins = torch.searchsorted(both.sort().values, both) * BINS // len(both)
    rows = bins.split([len(trained), len(fresh)])
    return torch.stack([torch.bincount(each, minlength=BINS) for each in rows]).double()


def no_ranks() -> Channel:
    """Return the counts for no images."""
    return {name: torch.zeros(2, BINS, dtype=torch.float64) for name in SCORES}


def membership_auroc(sites: Iterable[Tensor]) -> tuple[float | None, float | None]:
    """Return how often a fresh image scores above a trained one of its site, and a standard error.

    Comparing within sites is what an attacker who knows the site would do. Each site is weighed by
    the inverse of its figure's variance under chance (van Elteren, 1960).
    """
    wins = weights = 0.0
    for trained, fresh in sites:
        if pairs := float(trained.sum() * fresh.sum()):
            below = trained.cumsum(dim=0) - trained / 2
            weight = 12 * pairs / float(trained.sum() + fresh.sum() + 1)
            wins, weights = wins + weight * float(below @ fresh) / pairs, weights + weight
    return (wins / weights, weights**-0.5) if weights else (None, None)
