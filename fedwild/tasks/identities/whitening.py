"""The sums from which `whitening` is solved, and their solution."""

import torch
from torch import Tensor

from fedwild.messages.wire import Channel, scalars
from models.embedder import DIRECTIONS

DIFFERENCES_PER_DIRECTION = 10


def person_sums(features: Tensor, people: Tensor, least: int) -> Channel:
    """Return sums that add up across sites. Too few differences are left out of them."""
    features, (known, rows) = features.double(), people.unique(return_inverse=True)
    means = features.new_zeros(len(known), features.shape[1]).index_add_(0, rows, features)
    differences = features - (means / rows.bincount()[:, None])[rows]
    is_enough = (count := len(people) - len(known)) >= least
    return scalars(images=len(people), differences=count * is_enough) | {
        "sum": features.sum(dim=0),
        "products": (differences.T @ differences * is_enough).float(),
    }


def whitening_weights(sums: Channel, floor: float) -> Channel:
    """Return the weights of a `WhitenedEmbedder`."""
    variances, axes = (each.flip(-1) for each in torch.linalg.eigh(sums["products"].float()))
    kept = round(float(sums["differences"])) // DIFFERENCES_PER_DIRECTION
    kept = min(kept, DIRECTIONS, len(variances) - 1)
    directions, damping = torch.zeros(DIRECTIONS, len(axes)), torch.zeros(DIRECTIONS)
    directions[:kept] = axes[:, :kept].T
    unit = (floor * variances[kept]).clamp_min(1e-12)
    damping[:kept] = 1 - (1 + variances[:kept].clamp_min(0) / unit).rsqrt()
    centre = (sums["sum"] / sums["images"]).float()
    return {"centre": centre, "directions": directions, "damping": damping}
