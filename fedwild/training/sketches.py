"""Kernel mean embeddings of latents, by random Fourier features (Rahimi and Recht, 2007)."""

import torch
from torch import Tensor
from torch.nn import functional

from fedwild.messages.wire import Channel
from fedwild.seeding import generator_for
from models.devices import to_device


class Sketcher:
    """Maps points to unit vectors whose products estimate exp(−‖x − y‖² / bandwidth)."""

    def __init__(self, dimensions: int, frequencies: int, bandwidth: float, seed: int) -> None:
        draws = torch.randn(dimensions, frequencies, generator=generator_for(seed, "sketch"))
        self._frequencies = draws * (2 / bandwidth) ** 0.5

    def __call__(self, points: Tensor) -> Tensor:
        angles = points @ to_device(self._frequencies, points)
        sketches: Tensor = torch.cat([angles.cos(), angles.sin()], dim=1) / angles.shape[1] ** 0.5
        return sketches


def group_sums(vectors: Tensor, groups: Tensor, count: int) -> Channel:
    """Return the number and the sum of the vectors in each of `count` groups."""
    members = functional.one_hot(groups, count).double()
    return {"counts": members.sum(dim=0), "sums": members.T @ vectors.double()}


def empty_sums(count: int, dimensions: int) -> Channel:
    """Return the `group_sums` of no vectors."""
    return group_sums(torch.zeros(0, dimensions), torch.zeros(0, dtype=torch.int64), count)


def group_means(sums: Channel) -> tuple[Tensor, Tensor]:
    """Return each group's mean, and whether the group has any members."""
    return sums["sums"] / sums["counts"].clamp_min(1)[:, None], sums["counts"] > 0.5


def unbiased_distance(sketches: Tensor, mean: Tensor) -> Tensor:
    """Estimate the squared MMD from two or more sketches to a distribution with this mean.

    The plain distance between the means would also reward a batch for its spread.
    """
    count, centre = len(sketches), sketches.mean(dim=0)
    within = (count * centre.square().sum() - 1) / (count - 1)
    return within - 2 * centre @ mean + mean.square().sum()
