"""Linear discriminant analysis from sums that add up across sites, and that hide rare classes.

A site may not send the sum of a few images. It mixes them with others into a group that is large
enough, and the group's sum is then a noisy linear equation in the class means. Sites send the
normal equations of these. Where no group is mixed, their solution is the pooled class means.
"""

import torch
from torch import Tensor
from torch.nn import functional

from fedwild.messages.wire import Channel
from models.network import RULED_OUT

LOGIT_SCALE = 0.25
"""Real features are far from Gaussian, so the log odds are several times too large."""
FEWEST_TO_STAND_IN = 10


def groups_of(labels: Tensor, least: int) -> Tensor:
    """Return a group for each example. Each has `least` or more, of one class if it can be."""
    groups, sizes = labels.clone(), torch.bincount(labels)
    spare = (sizes - least).clamp_min(0)
    short = []
    for rare in sizes.argsort(descending=True, stable=True).tolist():
        if not 0 < sizes[rare] < least:
            continue
        if spare.sum() < least - sizes[rare]:
            short.append(rare)
            continue
        for _ in range(least - int(sizes[rare])):
            donor = int(spare.argmax())
            groups[((groups == donor) & (labels == donor)).nonzero()[-1]] = rare
            spare[donor] -= 1
    # With no images to spare, the rest fill groups together, and any remainder joins the smallest.
    while short:
        first = short.pop(0)
        while short and (groups == first).sum() < least:
            groups[groups == short.pop()] = first
        others = groups[groups != first]
        if (groups == first).sum() < least and len(others):
            names, counts = others.unique(return_counts=True)
            groups[groups == first] = names[counts.argmin()]
    return groups


def feature_sums(features: Tensor, labels: Tensor, classes: int, least: int) -> Channel:
    """Return the additive statistics of some examples."""
    features, of_class = features.double(), functional.one_hot(labels, classes).double()
    members = functional.one_hot(groups_of(labels, least), classes).double()
    make_up = members.T @ of_class
    shares = make_up / make_up.sum(dim=1, keepdim=True).clamp_min(1)
    return {
        "counts": of_class.sum(dim=0),
        "mixing": shares.T @ make_up,
        "sums": shares.T @ (members.T @ features),
        "outer": features.T @ features,
    }


def no_sums(classes: int, size: int) -> Channel:
    """Return the statistics of no examples."""
    shapes = {"counts": (classes,), "mixing": (classes, classes), "sums": (classes, size)}
    shapes["outer"] = (size, size)
    return {name: torch.zeros(shape, dtype=torch.float64) for name, shape in shapes.items()}


def solve_heads(sums: Channel, shrinkages: tuple[float, ...], *, by_images: bool = False) -> Tensor:
    """Return a head for each shrinkage: a row of weights for each class, with its bias last.

    Classes have the same prior, unless it goes `by_images`. One with no example is ruled out.
    """
    known = sums["counts"] > 0.5
    counts, mixing = sums["counts"][known], sums["mixing"][known][:, known]
    centre = sums["sums"].sum(dim=0) / counts.sum()
    # Classes that only ever share a group cannot be told apart, and get their group's mean.
    inverse = torch.linalg.pinv(mixing, atol=1e-6, hermitian=True)
    means = inverse @ (sums["sums"][known] - counts[:, None] * centre)
    scatter = sums["outer"] - counts.sum() * centre.outer(centre) - means.T @ mixing @ means
    variances, axes = torch.linalg.eigh(scatter / (counts.sum() - len(counts)).clamp_min(1))
    variances, turned = variances.clamp_min(0), means @ axes
    heads = means.new_zeros(len(shrinkages), len(known), len(centre) + 1)
    heads[:, :, -1] = RULED_OUT
    for head, share in zip(heads, shrinkages, strict=True):
        shrunk = (1 - share) * variances + share * variances.mean().clamp_min(1e-9)
        weights = (turned / shrunk) @ axes.T
        # A mean of few images is too long by its noise, which would keep its class from being said.
        lengths = (turned**2 / shrunk).sum(dim=1) - inverse.diagonal() * (variances / shrunk).sum()
        biases = -lengths.clamp_min(0) / 2 - weights @ centre
        head[known] = LOGIT_SCALE * torch.cat([weights, biases[:, None]], dim=1)
        head[known, -1] += by_images * (counts / counts.sum()).log()
    return heads.float()


def stand_in(head: Tensor, final: Tensor, everything: Channel, left_out: Channel) -> Tensor:
    """Return a head that was solved without a fold, changed to score as the final one would.

    It rules out the classes that it hardly saw and the final head did, since its errors there are
    not the final head's. Fewer images also give larger logits, so it gets the final head's spread.
    """
    counts = everything["counts"]
    kept = counts - left_out["counts"]
    is_known = kept >= (counts / 2).clamp(0.5, FEWEST_TO_STAND_IN)
    scaled = torch.zeros_like(head)
    scaled[:, -1] = RULED_OUT
    if is_known.sum() < 2:
        return scaled
    centre = everything["sums"].sum(dim=0) / counts.sum()
    covariance = everything["outer"] / counts.sum() - centre.outer(centre)
    weights = torch.stack([final, head])[:, is_known, :-1].double()
    weights -= weights.mean(dim=1, keepdim=True)
    wanted, found = (weights @ covariance * weights).sum(dim=(1, 2)).clamp_min(1e-12).sqrt()
    scaled[is_known] = head[is_known] * float(wanted / found)
    return scaled
