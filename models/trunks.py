"""From an image to one feature map, on which the heads of dense tasks and detectors stand."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.backbones import conv3x3, conv_block
from models.devices import to_device
from models.encoders import PatchBackbone
from models.network import Backbone, BackboneShape, Forward, Parts

ATROUS_RATES = (1, 2, 3)
"""DeepLab's 6, 12 and 18 suit maps of 33 cells a side. These are for maps of 4 to 16."""
ATROUS_WIDTH = 256
PATCH_WIDTH, PATCH_BLOCKS, PATCH_DROPOUT = 128, 2, 0.1
PATCH_STRIDE, LEAST_WIDTH = 4, 40
"""A finer or a narrower map would gain little beside a frozen encoder's coarse one."""


class Trunk(nn.Module):
    """Gives an image's latents, and a map at `stride`.

    Neither is ever pruned. So sites of every width share one latent space, and any head fits any
    trunk.
    """

    backbone: Backbone
    stride: int
    out_channels: int
    latent_size: int
    tile: int | None = None

    def forward(self, images: Tensor) -> Forward:
        side, tile = images.shape[-1], self.tile or 0
        if not (count := self.windows_along(side)):
            return self.whole(images)
        sources, cells = (
            to_device(each, images.device) for each in windows(side, tile, self.stride, count)
        )
        mosaic = images.index_select(2, sources).index_select(3, sources)
        tiles = mosaic.unflatten(3, (count, tile)).unflatten(2, (count, tile))
        latents, maps, features = self.whole(tiles.permute(0, 2, 4, 1, 3, 5).flatten(0, 2))
        maps = maps.unflatten(0, (-1, count, count)).permute(0, 3, 1, 4, 2, 5)
        maps = maps.flatten(4).flatten(2, 3).index_select(2, cells).index_select(3, cells)
        latents, features = (e.unflatten(0, (-1, count**2)).mean(1) for e in (latents, features))
        return Forward(latents, maps, features)

    def windows_along(self, side: int) -> int:
        """Return how many cover a side with a quarter of overlap, or 0 if it needs none."""
        if self.tile is None or side <= self.tile:
            return 0
        return 1 + math.ceil((side - self.tile) / (0.75 * self.tile))

    def whole(self, images: Tensor) -> Forward:
        """Answer in one piece."""
        raise NotImplementedError

    def fixed_width_layers(self) -> list[nn.Module]:
        """Return the layers whose outputs pruning must leave whole."""
        raise NotImplementedError


def windows(side: int, tile: int, stride: int, count: int) -> tuple[Tensor, Tensor]:
    """Return the pixels of windows along one side, in a row, and each cell's place among theirs.

    A cell is taken from the window in which it is most central (Ronneberger et al., 2015).
    """
    cells, span = -(-side // stride), tile // stride
    starts = [round(index * (cells - span) / (count - 1)) for index in range(count)]
    pixels = [min(start * stride + at, side - 1) for start in starts for at in range(tile)]
    places = [
        min(
            (abs(cell + 0.5 - start - span / 2), index * span + cell - start)
            for index, start in enumerate(starts)
        )[1]
        for cell in range(cells)
    ]
    return torch.tensor(pixels), torch.tensor(places)


def trunk_for(parts: Parts, stride: int, width: int, *, atrous: bool = False) -> Trunk:
    """Return the trunk that suits the backbone."""
    if isinstance(parts.backbone, PatchBackbone):
        return PatchTrunk(parts, max(stride, PATCH_STRIDE), width)
    return PyramidTrunk(parts, stride, width, atrous=atrous)


class PatchTrunk(Trunk):
    """A frozen encoder says what is in each patch, and a few thin layers on the pixels say where.

    Its latents are the mean patch, which training leaves as it is.
    """

    def __init__(self, parts: Parts, stride: int, width: int) -> None:
        super().__init__()
        self.backbone, self.stride, shape = parts.backbone, stride, parts.shape
        self.out_channels = max(LEAST_WIDTH, shape.channels(width))
        self.latent_size = self.backbone.out_channels
        self.reduce = nn.Sequential(
            nn.Dropout2d(PATCH_DROPOUT), nn.Conv2d(self.latent_size, PATCH_WIDTH, 1)
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(*conv_block(PATCH_WIDTH, PATCH_WIDTH, shape)) for _ in range(PATCH_BLOCKS)
        )
        widths = [shape.inputs, *(12 * 2**level for level in range(stride.bit_length() - 1))]
        self.stem = nn.Sequential(
            *(
                layer
                for inputs, outputs in pairwise(widths)
                for layer in (conv3x3(inputs, outputs, 2), shape.norm_layer(outputs), nn.ReLU())
            )
        )
        self.rise = Rise(PATCH_WIDTH, widths[-1], self.out_channels, shape)

    def whole(self, images: Tensor) -> Forward:
        [patches] = self.backbone.maps(images)
        coarse, latents = self.reduce(patches), patches.mean(dim=(2, 3))
        for block in self.blocks:
            coarse = coarse + block(coarse)
        return Forward(latents, self.rise(coarse, self.stem(images * 2 - 1)), latents)


class PyramidTrunk(Trunk):
    """A way back up through a backbone's maps. It is told the latents, which trains them."""

    def __init__(self, parts: Parts, stride: int, width: int, *, atrous: bool = False) -> None:
        super().__init__()
        self.backbone, self.tile, shape = parts.backbone, parts.tile, parts.shape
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

    def whole(self, images: Tensor) -> Forward:
        maps = self.backbone.maps(images)[-self._levels :]
        features = maps[-1].mean(dim=(2, 3))
        latents = self.neck(features)
        fused = self.atrous(maps[-1]) + self.context(latents[:, :, None, None])
        for level, rise in zip(self._skips or [0], self.rises, strict=True):
            fused = rise(fused, maps[level])
        size = [-(-side // self.stride) for side in images.shape[2:]]
        return Forward(latents, resized(fused, size), features)

    def fixed_width_layers(self) -> list[nn.Module]:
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
