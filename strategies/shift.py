"""What noised descriptors say about the differences between sites."""

import itertools
from collections.abc import Mapping

import torch
from torch import Tensor

from fedwild.privacy.descriptor import Estimate

NOISE_ALLOWANCE = 3.3
"""The 99.9% point of a chi-squared over 8 features, as a multiple of its mean."""
MAX_SKETCH_ERROR = 0.125
"""Squared. Two such sites' sketches lie 0.5 apart by noise alone, as far as distinct domains."""


def stands_out_of_noise(estimate: Estimate) -> bool:
    """Say whether a site has enough images for its descriptor to be worth reporting."""
    return estimate.squared_error("sketch") <= MAX_SKETCH_ERROR


def find_domains(estimates: Mapping[str, Estimate], min_shift: float) -> dict[str, str]:
    """Return each site's domain, named after its first site.

    A domain's sites all lie within `min_shift` of each other, once noise is allowed for.
    """
    from scipy.cluster.hierarchy import fcluster, linkage

    names = sorted(estimates)
    if len(names) < 2:
        return {name: f"like {name}" for name in names}
    distances, noise = _pairwise(estimates, "mean")
    rows, columns = torch.triu_indices(len(names), len(names), offset=1)
    excess = (distances / (NOISE_ALLOWANCE * noise + min_shift**2))[rows, columns]
    # Complete linkage, or one small site, whose noise makes it resemble all, would bridge domains.
    clusters = fcluster(linkage(excess.numpy(), "complete"), 1, criterion="distance").tolist()
    return {
        name: f"like {names[clusters.index(cluster)]}"
        for name, cluster in zip(names, clusters, strict=True)
    }


def mmd_between(estimates: Mapping[str, Estimate]) -> dict[str, dict[str, float]]:
    """Return the MMD of each pair of sites, less what the noise adds to it on average."""
    distances, noise = _pairwise(estimates, "sketch")
    values = (distances - noise).clamp_min(0).sqrt().tolist()
    names = sorted(estimates)
    table: dict[str, dict[str, float]] = {name: {} for name in names}
    for (row, first), (column, second) in itertools.product(enumerate(names), repeat=2):
        table[first][second] = round(values[row][column], 4)
    return table


def non_iid_index(label_shares: Tensor, counts: Tensor) -> float:
    """Return the sites' mean earth mover's distance from the pooled label shares."""
    weights = counts / counts.sum()
    distances = (label_shares - weights @ label_shares).abs().sum(dim=1) / 2
    return float(weights @ distances)


def _pairwise(estimates: Mapping[str, Estimate], block: str) -> tuple[Tensor, Tensor]:
    """Return the squared distances between sites' means, and what noise alone would give."""
    ordered = [estimates[name] for name in sorted(estimates)]
    means = torch.stack([each.mean(block) for each in ordered])
    errors = means.new_tensor([each.squared_error(block) for each in ordered])
    return torch.cdist(means, means).square(), errors[:, None] + errors[None, :]
