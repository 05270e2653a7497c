"""Class Gaussians with one covariance, on unit-length latents, for Mahalanobis distances."""

import torch
from torch import Tensor
from torch.nn import functional

from fedwild.payload import Channel

RIDGE = 1e-3


def class_moments(latents: Tensor, labels: Tensor, classes: int) -> Channel:
    """Return the additive statistics of some examples."""
    points = functional.normalize(latents.double(), dim=1)
    members = functional.one_hot(labels, classes).double()
    return {"counts": members.sum(dim=0), "sums": members.T @ points, "outer": points.T @ points}


def fit_gaussians(moments: Channel) -> Channel:
    """Return the means of the classes that have examples, and the covariance's Cholesky factor."""
    present = moments["counts"] > 0.5
    counts = moments["counts"][present, None]
    means = moments["sums"][present] / counts
    scatter = moments["outer"] - means.T @ (counts * means)
    covariance = scatter / (counts.sum() - len(means)).clamp_min(1)
    ridge = (RIDGE * covariance.trace() / len(covariance)).clamp_min(1e-7)
    factor = torch.linalg.cholesky(covariance + ridge * torch.eye(len(covariance)))
    return {"means": means, "cholesky": factor.contiguous()}


def nearest_class_distance(gaussians: Channel, latents: Tensor) -> Tensor:
    """Return each latent's squared Mahalanobis distance to the nearest class."""

    def whitened(points: Tensor) -> Tensor:
        solved: Tensor = torch.linalg.solve_triangular(gaussians["cholesky"], points.T, upper=False)
        return solved.T

    points = functional.normalize(latents.double(), dim=1)
    return torch.cdist(whitened(points), whitened(gaussians["means"])).square().amin(dim=1)
