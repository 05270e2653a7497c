"""Class Gaussians with one covariance, on unit-length points, for Mahalanobis distances."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwild.messages.wire import Channel, Payload

RIDGE = 1e-3
ALL_DEPTHS_RIDGE = 0.1
"""Larger, because those points have several times the dimensions."""
IMAGES_PER_VECTOR = 40
"""A mean or a direction leans towards the images that it was fitted to, and a full covariance of
few images tells them from all others. This many images for each keeps that near chance."""
FEWEST_VECTORS = 5
"""With fewer, strange inputs lie nearer to the one mean than familiar ones do."""
FEWEST_OF_VOLUMES = 1
"""Scans are few and alike. Five vectors told 20 hippocampi from others with an AUROC of 0.83, and
one with 0.57, while it flagged strange scans as well."""


def all_depths(latents: Tensor, spreads: Tensor) -> Tensor:
    """Return unit-length points. The latents come last, and count as one more probed layer."""
    blocks = [spreads, functional.normalize(latents, dim=1)]
    return functional.normalize(torch.cat(blocks, dim=1), dim=1)


def class_moments(points: Tensor, labels: Tensor, classes: int) -> Channel:
    """Return the additive statistics of some examples."""
    points = functional.normalize(points.double(), dim=1)
    members = functional.one_hot(labels, classes).double()
    return {"counts": members.sum(dim=0), "sums": members.T @ points, "outer": points.T @ points}


def with_small_classes_pooled(moments: Channel, least: float) -> Channel:
    """Return the moments with no row of fewer than `least` examples, unless that is all of them.

    Small classes share the last row. If that is still too small, it joins the largest.
    """
    counts = moments["counts"].round()
    rows, last = torch.arange(len(counts)), len(counts) - 1
    rows[counts < least] = last
    if counts[rows == last].sum() < least:
        rows[rows == last] = counts.argmax()
    return moments | {
        name: torch.zeros_like(moments[name]).index_add_(0, rows, moments[name])
        for name in ("counts", "sums")
    }


def fit_gaussians(moments: Channel, ridge: float = RIDGE, vectors: int | None = None) -> Channel:
    """Return the means of the classes that have examples, and the covariance's Cholesky factor.

    `vectors` caps the number of means and principal directions together. All other directions
    then share one variance, as in probabilistic PCA (Tipping and Bishop, 1999).
    """
    present = moments["counts"] > 0.5
    counts = moments["counts"][present, None]
    means = moments["sums"][present] / counts
    scatter = moments["outer"] - means.T @ (counts * means)
    covariance = scatter / (counts.sum() - len(means)).clamp_min(1)
    if vectors is not None and (others := len(covariance) - max(0, vectors - len(means))) > 0:
        variances, axes = torch.linalg.eigh(covariance)
        axes, excess = axes[:, others:], variances[others:] - (rest := variances[:others].mean())
        covariance = (axes * excess) @ axes.T + rest * torch.eye(len(covariance))
    floor = (ridge * covariance.trace() / len(covariance)).clamp_min(1e-7)
    factor = torch.linalg.cholesky(covariance + floor * torch.eye(len(covariance)))
    return {"means": means, "cholesky": factor.contiguous()}


def gaussian_channels(moments: Channel, latent_size: int, fewest: int = FEWEST_VECTORS) -> Payload:
    """Return the guard's Gaussians over all depths and, if those differ, over the latents alone."""
    vectors = max(fewest, round(float(moments["counts"].sum())) // IMAGES_PER_VECTOR)
    # So the means take at most half of the vectors.
    moments = with_small_classes_pooled(moments, 2 * IMAGES_PER_VECTOR)
    if moments["sums"].shape[1] == latent_size:
        return {"gaussians": fit_gaussians(moments, RIDGE, vectors)}
    last = slice(-latent_size, None)
    marginal = {"sums": moments["sums"][:, last], "outer": moments["outer"][last, last]}
    return {
        "gaussians": fit_gaussians(moments, ALL_DEPTHS_RIDGE, vectors),
        "latent_gaussians": fit_gaussians(moments | marginal, RIDGE, vectors),
    }


class NearestClass(nn.Module):
    """Gives the log of the squared Mahalanobis distance, per dimension, to the nearest class."""

    origin: Tensor
    whitening: Tensor
    centres: Tensor

    def __init__(self, gaussians: Channel) -> None:
        super().__init__()
        means, factor = gaussians["means"], gaussians["cholesky"]
        identity = torch.eye(len(factor), dtype=factor.dtype)
        whitening = torch.linalg.solve_triangular(factor, identity, upper=False).T
        # Measured from the classes' middle, coordinates stay small enough for float32.
        origin = means.mean(dim=0).float()
        self.register_buffer("origin", origin)
        self.register_buffer("whitening", whitening.float().contiguous())
        self.register_buffer("centres", ((means - origin) @ whitening).float())

    def forward(self, points: Tensor) -> Tensor:
        whitened = (points - self.origin) @ self.whitening
        closeness = 2 * whitened @ self.centres.T - self.centres.square().sum(dim=1)
        offsets = whitened - self.centres[closeness.argmax(dim=1)]
        return offsets.square().mean(dim=1).clamp_min(1e-6).log()
