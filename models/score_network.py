"""FOOGD's score model (Liao et al., 2024): the gradient of the latents' log density."""

from torch import Tensor, nn
from torch.nn import functional

HIDDEN = 256


def on_sphere(latents: Tensor) -> Tensor:
    """Scale each latent to length sqrt(D).

    Strange images give short latents, which would otherwise sit in the density's middle.
    """
    scaled: Tensor = functional.normalize(latents, dim=1) * latents.shape[1] ** 0.5
    return scaled


class ScoreNetwork(nn.Module):
    """Estimates the score of latents blurred by Gaussian noise, through a denoiser."""

    def __init__(self, latent_size: int, sigma: float) -> None:
        super().__init__()
        self.sigma = sigma
        self.denoiser = nn.Sequential(
            nn.Linear(latent_size, HIDDEN),
            nn.ELU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.ELU(),
            nn.Linear(HIDDEN, latent_size),
        )

    def forward(self, points: Tensor) -> Tensor:
        score: Tensor = (self.denoiser(points) - points) / self.sigma**2
        return score
