"""Models with an answer at every pixel: one trunk or several, and a decoder for each target."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from models.backbones import conv_block
from models.network import BackboneShape, Forward, Network
from models.trunks import Trunk


class DenseNetwork(Network):
    """Its outputs are the targets' maps, joined along the channels, at the trunk's stride."""

    route: Tensor
    """Each target's trunk. It is among the weights, and as an integer is never averaged."""
    traced_route: list[int] | None = None
    """The same as plain numbers, which tracing needs."""

    def __init__(self, trunk: Trunk, channels: Mapping[str, int], shape: BackboneShape) -> None:
        super().__init__()
        self.trunks = nn.ModuleList([trunk])
        self.latent_size, width = trunk.latent_size, trunk.out_channels
        self.decoders = nn.ModuleDict(
            {
                name: nn.Sequential(*conv_block(width, width, shape), nn.Conv2d(width, count, 1))
                for name, count in channels.items()
            }
        )
        self.branches = nn.ModuleDict()
        self.register_buffer("route", torch.zeros(len(channels), dtype=torch.long))

    @property
    def backbone(self) -> nn.Module:  # type: ignore[override]
        """The first trunk's, which gives the latents."""
        return self._trunks()[0].backbone

    def adopt(self, others: Sequence["DenseNetwork"], route: Sequence[int]) -> None:
        """Take over other models' trunks, and give each target one."""
        self.trunks.extend(other.trunks[0] for other in others)
        self.route = self.route.new_tensor(route)

    def forward(self, images: Tensor) -> Forward:
        # A skeleton has no values, so it takes the costliest route.
        spread = [index % len(self.trunks) for index in range(len(self.decoders))]
        route = spread if self.route.is_meta else self.traced_route or self.route.tolist()
        seen = {index: self.trunks[index](images) for index in sorted({0, *route})}
        pairs = zip(self.decoders.values(), route, strict=True)
        maps = [decoder(seen[index].outputs) for decoder, index in pairs]
        return cast(Forward, seen[0])._replace(outputs=torch.cat(maps, dim=1))

    def traced_outputs(self, images: Tensor) -> list[Tensor]:
        first, *others = (trunk(images) for trunk in self.trunks)
        return [
            *(decoder(first.outputs) for decoder in self.decoders.values()),
            *(branch(first.features) for branch in self.branches.values()),
            *(each.outputs for each in others),
        ]

    def fixed_width_layers(self) -> list[nn.Module]:
        return [
            *(layer for trunk in self._trunks() for layer in trunk.fixed_width_layers()),
            *(cast(nn.Sequential, decoder)[-1] for decoder in self.decoders.values()),
            *self.branches.values(),
        ]

    def _trunks(self) -> list[Trunk]:
        return cast(list[Trunk], list(self.trunks))
