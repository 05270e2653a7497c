"""What every task's model returns, and the classifier."""

from typing import NamedTuple

from torch import Tensor, nn

from models.backbones import Backbone


class Forward(NamedTuple):
    """A model's answer: the latent of each image, and the task's outputs."""

    latents: Tensor
    outputs: Tensor


class Network(nn.Module):
    """A model from RGB images in [0, 1] to a `Forward`."""

    latent_size: int

    def fixed_width_layers(self) -> list[nn.Module]:
        """Return the layers whose outputs pruning must leave whole."""
        raise NotImplementedError


class Classifier(Network):
    """Backbone, average pooling, an optional linear neck, and a linear head.

    The neck's outputs are never pruned, so sites of every width share one latent space.
    """

    def __init__(self, backbone: Backbone, classes: int, neck: int | None) -> None:
        super().__init__()
        self.latent_size = neck or backbone.out_channels
        self.backbone = backbone
        self.neck = nn.Linear(backbone.out_channels, neck) if neck else nn.Identity()
        self.head = nn.Linear(self.latent_size, classes)

    def forward(self, images: Tensor) -> Forward:
        latents = self.neck(self.backbone(images * 2 - 1).mean(dim=(2, 3)))
        return Forward(latents, self.head(latents))

    def fixed_width_layers(self) -> list[nn.Module]:
        return [layer for layer in (self.neck, self.head) if isinstance(layer, nn.Linear)]
