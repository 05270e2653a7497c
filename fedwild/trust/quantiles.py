"""Conformal thresholds from histograms, which sites can add up (Lu et al., 2023)."""

import math
from fractions import Fraction

import torch
from torch import Tensor

PROBABILITY_EDGES = torch.arange(1, 1001, dtype=torch.float64) / 1000
# Fixed before any data is seen; half a percent apart, from about -1e4 to 4e6.
SCORE_EDGES = torch.linspace(-10, 16, 5201, dtype=torch.float64).sinh()


def histogram(values: Tensor, edges: Tensor) -> Tensor:
    """Count values in right-closed bins. The last bin holds whatever exceeds every edge."""
    bins = torch.bucketize(values.double(), edges)
    return torch.bincount(bins, minlength=len(edges) + 1).double()


def conformal_rank(total: int, sites: int, alpha: float) -> int:
    """Return which of `total` sorted scores bounds a new one with probability 1 - alpha."""
    return math.ceil((1 - Fraction(str(alpha))) * (total + sites))


def score_at_rank(counts: Tensor, edges: Tensor, rank: int) -> float:
    """Return the upper edge of the bin that holds the score of that rank; infinity if none does."""
    position = int(torch.searchsorted(counts.round().cumsum(dim=0), float(rank)))
    return float(edges[position]) if position < len(edges) else math.inf
