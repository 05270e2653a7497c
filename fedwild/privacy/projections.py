"""Sliced Wasserstein distance from histograms, which sites can add up."""

import torch
from torch import Tensor
from torch.nn import functional

from fedwild.seeding import generator_for

DIRECTIONS = 64
BINS = 128
REACH = 2.0
"""Projections are clipped to plus or minus this."""
BIN_WIDTH = 2 * REACH / BINS


def directions(size: int) -> Tensor:
    """Return the unit vectors that every site projects on, as columns."""
    shared = generator_for(0, "wasserstein directions")
    return functional.normalize(torch.randn(size, DIRECTIONS, generator=shared).double(), dim=0)


def empty_histograms() -> Tensor:
    """Return the histograms of no points."""
    return torch.zeros(DIRECTIONS, BINS, dtype=torch.float64)


def projection_histograms(points: Tensor) -> Tensor:
    """Return a histogram for each direction."""
    projected = points.double() @ directions(points.shape[1])
    bins = ((projected + REACH) / BIN_WIDTH).floor().clamp(0, BINS - 1).long().T
    return empty_histograms().scatter_add_(1, bins, torch.ones(bins.shape, dtype=torch.float64))


def sliced_distances(first: Tensor, second: Tensor) -> Tensor:
    """Return the Wasserstein-1 distance along each direction between two sets of histograms."""

    def cumulative(counts: Tensor) -> Tensor:
        return counts.cumsum(dim=1) / counts.sum(dim=1, keepdim=True).clamp_min(1)

    return BIN_WIDTH * (cumulative(first) - cumulative(second)).abs().sum(dim=1)
