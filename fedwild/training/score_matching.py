"""FOOGD's two losses (Liao et al., 2024): SM3D for the score model, KSD for the encoder."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fedwild.methods.foogd import FOOGDOptions
from models.score_network import ScoreNetwork

MIN_BANDWIDTH = 1e-6
MIN_STEIN_BANDWIDTH = 0.25
"""Per dimension. Unrelated latents on the sphere give about 0.5."""


def sm3d_loss(
    score: ScoreNetwork, points: Tensor, options: FOOGDOptions, generator: torch.Generator
) -> Tensor:
    """Return denoising score matching, blended with the MMD to the model's own samples."""
    noise = _normal(points, generator)
    residual = score.sigma * score(points + score.sigma * noise) + noise
    matching: Tensor = residual.square().sum(dim=1).mean() / 2
    if not options.mmd_weight:
        return matching
    samples = langevin(
        score,
        _normal(points, generator),
        options.langevin_steps,
        options.langevin_step_size,
        generator,
    )
    return (1 - options.mmd_weight) * matching + options.mmd_weight * squared_mmd(points, samples)


def langevin(
    score: Callable[[Tensor], Tensor],
    points: Tensor,
    steps: int,
    step_size: float,
    generator: torch.Generator,
) -> Tensor:
    """Move points by Langevin dynamics. Gradients pass through, or MMD would train nothing."""
    for _ in range(steps):
        points = (
            points + step_size / 2 * score(points) + step_size**0.5 * _normal(points, generator)
        )
    return points


def squared_mmd(first: Tensor, second: Tensor) -> Tensor:
    """Return the biased MMD² under a Gaussian kernel of median bandwidth."""
    distances = squared_distances(torch.cat([first, second]))
    kernel = torch.exp(-distances / _median_off_diagonal(distances))
    split = len(first)
    within = kernel[:split, :split].mean() + kernel[split:, split:].mean()
    return within - 2 * kernel[:split, split:].mean()


def stein_kernel(points: Tensor, scores: Tensor, bandwidth: Tensor | float | None = None) -> Tensor:
    """Return the Stein kernel of every pair, whose mean is the KSD, in O(B² + BD) memory."""
    count, size = points.shape
    distances = squared_distances(points)
    if bandwidth is None:
        median = _median_off_diagonal(distances) / math.log(count + 1)
        # Where one class fills a batch the median collapses, and the gradient would explode.
        bandwidth = median.clamp_min(MIN_STEIN_BANDWIDTH * size)
    products = scores @ points.T
    own = products.diagonal()
    cross = own[:, None] + own[None, :] - products - products.T
    curvature = 2 * size / bandwidth - 4 * distances / bandwidth**2
    return torch.exp(-distances / bandwidth) * (
        scores @ scores.T + 2 / bandwidth * cross + curvature
    )


def squared_distances(points: Tensor) -> Tensor:
    """Return the squared distance of every pair."""
    gram = points @ points.T
    lengths = gram.diagonal()
    return (lengths[:, None] + lengths[None, :] - 2 * gram).clamp_min(0)


def _median_off_diagonal(distances: Tensor) -> Tensor:
    off_diagonal = ~torch.eye(len(distances), dtype=torch.bool, device=distances.device)
    return distances.detach()[off_diagonal].median().clamp_min(MIN_BANDWIDTH)


def _normal(like: Tensor, generator: torch.Generator) -> Tensor:
    return torch.randn(like.shape, generator=generator, dtype=like.dtype).to(like.device)
