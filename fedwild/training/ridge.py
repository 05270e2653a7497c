"""Ridge regression from sums that add up across sites, and that single no image out.

The features' sum over the few images with a rare finding would show those images, and so would
the difference between two findings that mostly occur together. So a site first sorts its images
into groups with similar targets, and gives each image its group's mean. All that it then sends by
target follows from the sums of whole groups (microaggregation: Domingo-Ferrer and Torra, 2005).
"""

import torch
from torch import Tensor

from fedwild.messages.wire import Channel, scalars
from models.network import RULED_OUT


def similar_groups(points: Tensor, least: int) -> Tensor:
    """Return a group for each row. Each has `least` rows or more, alike where they can be."""
    points = points[:, points.amax(dim=0) > points.amin(dim=0)]
    if not points.shape[1] or len(points) < 2 * least:
        return torch.zeros(len(points), dtype=torch.int64)
    if points.shape[1] == 1:
        return _runs_of(points[:, 0], least)
    _, groups, sizes = points.unique(dim=0, return_inverse=True, return_counts=True)
    is_waiting = sizes[groups] < least
    # A large group of equal rows stays exact, and lends some to fill the others.
    for large in (sizes > least).nonzero().flatten().tolist() if is_waiting.any() else ():
        rows = (groups == large).nonzero().flatten()
        is_waiting[rows[: least if len(rows) >= 2 * least else None]] = True
    if 0 < is_waiting.sum() < least:
        is_waiting |= groups == groups[~is_waiting][0]
    points, waiting = points / points.std(dim=0), is_waiting.nonzero().flatten()
    while len(waiting):
        own = points[waiting]
        strangest = own[(own - own.mean(dim=0)).square().sum(dim=1).argmax()]
        waiting = waiting[(own - strangest).square().sum(dim=1).argsort(stable=True)]
        size = least if len(waiting) >= 2 * least else len(waiting)
        groups[waiting[:size]], waiting = groups.max() + 1, waiting[size:]
    return groups


def _runs_of(values: Tensor, least: int) -> Tensor:
    places = values.argsort(stable=True).argsort()
    return (places // least).clamp_max(len(values) // least - 1)


def target_sums(features: Tensor, targets: Tensor, least: int) -> Channel:
    """Return the additive statistics of some examples. A target that is NaN is unknown."""
    features = features.double()
    both = torch.cat([targets.nan_to_num(), (~targets.isnan()).double()], dim=1)
    if least > 1 and len(both):
        groups = similar_groups(both, least)
        totals = both.new_zeros(int(groups.max()) + 1, both.shape[1]).index_add_(0, groups, both)
        both = totals[groups] / torch.bincount(groups)[groups, None]
    values, known = both.split(targets.shape[1], dim=1)
    return {
        **scalars(images=len(features)),
        "counts": known.sum(dim=0),
        "values": values.sum(dim=0),
        "by_known": known.T @ features,
        "by_value": values.T @ features,
        "total": features.sum(dim=0),
        "outer": features.T @ features,
    }


def solve_ridge(sums: Channel, shrinkages: tuple[float, ...]) -> Tensor:
    """Return a head for each shrinkage: a row of weights for each target, with its bias last.

    A shrinkage is the share of a target's variance that is taken to be noise. All targets share
    the features' covariance, which needs no labels. One with no example is ruled out.
    """
    variances, axes = torch.linalg.eigh(moments_of(sums)[1])
    variances, counts = variances.clamp_min(0), sums["counts"].clamp_min(1e-9)[:, None]
    means = sums["values"][:, None] / counts
    turned = (sums["by_value"] - means * sums["by_known"]) / counts @ axes
    heads = []
    for share in shrinkages:
        penalty = share / max(1 - share, 1e-6) * variances.sum().clamp_min(1e-9) / counts
        weights = (turned / (variances + penalty)) @ axes.T
        biases = means - (weights * sums["by_known"] / counts).sum(dim=1, keepdim=True)
        heads.append(torch.cat([weights, biases], dim=1))
    return ruling_out(torch.stack(heads), sums["counts"] < 0.5)


def moments_of(sums: Channel) -> tuple[Tensor, Tensor]:
    """Return the features' mean and covariance."""
    images = sums["images"].clamp_min(1)
    centre = sums["total"] / images
    return centre, sums["outer"] / images - centre.outer(centre)


def ruling_out(heads: Tensor, rows: Tensor) -> Tensor:
    """Return the heads, with those rows set to say nothing."""
    nothing = heads.new_zeros(heads.shape[-1])
    nothing[-1] = RULED_OUT
    return torch.where(rows[:, None], nothing, heads)
