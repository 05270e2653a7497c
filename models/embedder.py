"""Models that map each image to an embedding of the person in it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from models import encoders
from models.network import Forward, Network, Parts

STRIPES = 4


class Embedder(Network):
    """Its outputs are a unit vector for each horizontal stripe, as in PCB (Sun et al., 2018).

    A face or a standing person has its parts in order, and few people are told apart more
    generally when every part must do it alone. No layer knows any one person.
    """

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        assert parts.neck, "the neck is the embedding"
        self.backbone, self.latent_size = parts.backbone, parts.neck
        stripes, inputs = math.gcd(STRIPES, parts.neck), self.backbone.out_channels
        self.necks = nn.ModuleList(
            nn.Conv2d(inputs, parts.neck // stripes, 1, bias=False) for _ in range(stripes)
        )
        self.norm = parts.shape.norm_layer(parts.neck)
        self.branches = nn.ModuleDict()

    def forward(self, images: Tensor) -> Forward:
        deepest = self.backbone.maps(images)[-1]
        stripes = functional.adaptive_avg_pool2d(deepest, (len(self.necks), 1))
        parts = [neck(stripes[:, :, row : row + 1]) for row, neck in enumerate(self.necks)]
        latents = self.norm(torch.cat(parts, dim=1)).mean(dim=(2, 3))
        outputs = functional.normalize(latents.unflatten(1, (len(parts), -1)), dim=2)
        return Forward(latents, outputs, deepest.mean(dim=(2, 3)))

    def traced_outputs(self, images: Tensor) -> list[Tensor]:
        deepest = self.backbone.maps(images)[-1]
        branches = (branch(deepest.mean(dim=(2, 3))) for branch in self.branches.values())
        return [*(neck(deepest) for neck in self.necks), *branches]

    def fixed_width_layers(self) -> list[nn.Module]:
        return [*self.necks, *self.branches.values()]


DIRECTIONS = 64


class WhitenedEmbedder(Network):
    """A frozen encoder's features, damped in the directions along which one person's vary."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.backbone, size = parts.backbone, parts.backbone.out_channels
        self._joined = math.gcd(size, encoders.STRIPES)
        self.latent_size = size // self._joined
        self.centre = nn.Parameter(torch.zeros(size))
        self.directions = nn.Parameter(torch.zeros(DIRECTIONS, size))
        self.damping = nn.Parameter(torch.zeros(DIRECTIONS))
        self.branches = nn.ModuleDict()

    def forward(self, images: Tensor) -> Forward:
        features = self.backbone.features(images)
        centred = features - self.centre
        whitened = centred - (centred @ self.directions.T * self.damping) @ self.directions
        latents = features.unflatten(1, (-1, self._joined)).mean(dim=2)
        return Forward(latents, functional.normalize(whitened)[:, None], features)
