"""A model that maps each image to a point on the unit sphere."""

from torch import Tensor, nn
from torch.nn import functional

from models.network import Forward, Network, Parts

STRIPES = 4


class Embedder(Network):
    """Pools by horizontal stripes, since a face or a standing person has its parts in order.

    It has no layer that knows any one person.
    """

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        assert parts.neck, "the neck is the embedding"
        self.backbone, self.latent_size = parts.backbone, parts.neck
        self._stripes = min(STRIPES, self.backbone.levels(parts.shape)[-1][1])
        self.neck = nn.Conv2d(self.backbone.out_channels, parts.neck, (self._stripes, 1))
        self.branches = nn.ModuleDict()

    def forward(self, images: Tensor) -> Forward:
        deepest = self.backbone.maps(images)[-1]
        stripes = functional.adaptive_avg_pool2d(deepest, (self._stripes, 1))
        latents = self.neck(stripes).mean(dim=(2, 3))
        return Forward(latents, functional.normalize(latents, dim=1), deepest.mean(dim=(2, 3)))

    def traced_outputs(self, images: Tensor) -> list[Tensor]:
        forward = self(images)
        return [forward.latents, *(branch(forward.features) for branch in self.branches.values())]

    def fixed_width_layers(self) -> list[nn.Module]:
        return [self.neck, *self.branches.values()]
