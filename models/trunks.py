"""From an image to one feature map, on which the heads of dense tasks and detectors stand."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from models.backbones import conv_block
from models.network import BackboneShape, Forward, Parts

ATROUS_RATES = (1, 2, 3)
"""DeepLab's 6, 12 and 18 suit maps of 33 cells a side. These are for maps of 4 to 16."""
ATROUS_WIDTH = 256


class Trunk(nn.Module):
    """A backbone, its latents, and a way back up to `stride`.

    The latents and the map are never pruned. So sites of every width share one latent space, and
    any head fits any trunk. The map is told the latents, which is what trains them.
    """

    def __init__(self, parts: Parts, stride: int, width: int, *, atrous: bool = False) -> None:
        super().__init__()
        self.backbone, shape = parts.backbone, parts.shape
        self.stride, self.out_channels = stride, shape.channels(width)
        deepest = self.backbone.out_channels
        self.latent_size = parts.neck or deepest
        self.neck = nn.Linear(deepest, parts.neck) if parts.neck else nn.Identity()
        side = -(-shape.image_size // stride)
        levels = [channels for channels, own in self.backbone.levels(shape) if own <= side]
        # DeepLabV3+ has one skip, from its finest map. A U-Net has one from each.
        self._skips = [0] if atrous else list(reversed(range(len(levels) - 1)))
        self._levels = max(1, len(levels))
        levels = levels or [deepest]
        self.atrous = _atrous_pyramid(deepest, shape) if atrous else nn.Identity()
        inputs = shape.channels(ATROUS_WIDTH) if atrous else deepest
        self.context = nn.Conv2d(self.latent_size, inputs, 1, bias=False)
        nn.init.normal_(self.context.weight, std=0.1 / self.latent_size**0.5)
        self.rises = nn.ModuleList()
        for level in self._skips or [0]:
            outputs = max(self.out_channels, min(levels[level], 2 * self.out_channels))
            outputs = outputs if level else self.out_channels
            self.rises.append(Rise(inputs, levels[level], outputs, shape))
            inputs = outputs

    def forward(self, images: Tensor) -> Forward:
        maps = self.backbone.maps(images)[-self._levels :]
        features = maps[-1].mean(dim=(2, 3))
        latents = self.neck(features)
        fused = self.atrous(maps[-1]) + self.context(latents[:, :, None, None])
        for level, rise in zip(self._skips or [0], self.rises, strict=True):
            fused = rise(fused, maps[level])
        size = [-(-side // self.stride) for side in images.shape[2:]]
        return Forward(latents, resized(fused, size), features)

    def fixed_width_layers(self) -> list[nn.Module]:
        """Return the layers whose outputs pruning must leave whole."""
        # The pyramid's branches are joined side by side, which a channel plan cannot express.
        branches = getattr(self.atrous, "convs", nn.Identity()).modules()
        layers = [self.neck, self.rises[-1].get_submodule("blend.0"), *branches]
        return [layer for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]


class Rise(nn.Module):
    """Joins a coarse map to a finer one. They are added, so that both can be pruned."""

    def __init__(self, coarse: int, fine: int, outputs: int, shape: BackboneShape) -> None:
        super().__init__()
        self.coarse = nn.Conv2d(coarse, outputs, 1, bias=False)
        self.fine = nn.Conv2d(fine, outputs, 1, bias=False)
        self.blend = nn.Sequential(*conv_block(outputs, outputs, shape))

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        blended: Tensor = self.blend(resized(self.coarse(coarse), fine.shape[2:]) + self.fine(fine))
        return blended


def resized(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Return the maps at that height and width."""
    if tuple(maps.shape[2:]) == tuple(size):
        return maps
    return functional.interpolate(maps, tuple(size), mode="bilinear")


def _atrous_pyramid(inputs: int, shape: BackboneShape) -> nn.Module:
    from torchvision.models.segmentation.deeplabv3 import ASPP

    pyramid: nn.Module = ASPP(inputs, ATROUS_RATES, shape.channels(ATROUS_WIDTH))
    for parent in list(pyramid.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.BatchNorm2d):
                setattr(parent, name, shape.norm_layer(layer.num_features))
            elif isinstance(layer, nn.ReLU):
                layer.inplace = False
    return pyramid
