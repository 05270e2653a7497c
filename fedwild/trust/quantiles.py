"""Quantiles from histograms, which sites can add up (Lu et al., 2023)."""

import math
from fractions import Fraction

import torch
from torch import Tensor

# Fixed before any data is seen: 0.005 apart near zero, then half a percent, from -1e4 to 4e6.
SCORE_EDGES = torch.linspace(-10, 16, 5201, dtype=torch.float64).sinh()


def histogram(values: Tensor, edges: Tensor = SCORE_EDGES) -> Tensor:
    """Count values in right-closed bins. The last bin holds whatever exceeds every edge."""
    bins = torch.bucketize(values.double().contiguous(), edges)
    return torch.bincount(bins, minlength=len(edges) + 1).double()


def conformal_rank(total: int, alpha: float) -> int:
    """Return which of `total` sorted scores bounds a new one with probability 1 - alpha."""
    return math.ceil((1 - Fraction(str(alpha))) * (total + 1))


def score_at_rank(counts: Tensor, rank: int, edges: Tensor = SCORE_EDGES) -> float:
    """Return the upper edge of the bin that holds the score of that rank; infinity if none does."""
    position = int(torch.searchsorted(counts.round().cumsum(dim=0), float(rank)))
    return float(edges[position]) if position < len(edges) else math.inf
