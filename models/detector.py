"""What the detectors share: a trunk, and a pyramid pooled from its map."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import nms

from models.network import Forward, Network, Parts
from models.trunks import trunk_for

STRIDES = (8, 16, 32)
WIDTH = 192
MOST_BOXES = 2**24


class Objects(NamedTuple):
    """One image's objects. Boxes are in shares of the image's sides."""

    boxes: Tensor
    classes: Tensor
    scores: Tensor | None = None


class Detector(Network):
    """Its outputs are the trunk's map, on which `losses` and `detect` run the heads.

    The heads need the true boxes to train, and those are no input of a forward pass.
    """

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.trunk = trunk_for(parts, STRIDES[0], WIDTH)
        self.latent_size = self.trunk.latent_size
        self.branches = nn.ModuleDict()

    @property
    def backbone(self) -> nn.Module:  # type: ignore[override]
        return self.trunk.backbone

    def forward(self, images: Tensor) -> Forward:
        forward: Forward = self.trunk(images)
        return forward

    def losses(self, maps: Tensor, truths: list[Objects]) -> Tensor:
        """Return each image's loss."""
        raise NotImplementedError

    def detect(self, maps: Tensor) -> list[Objects]:
        """Return each image's objects, the most confident first."""
        return [self.objects_in(each) for each in maps.split(1)]

    def objects_in(self, maps: Tensor) -> Objects:
        """Return those of a batch of one image. No value steers Python, so it can be traced."""
        raise NotImplementedError

    def traced_heads(self, maps: Tensor) -> list[Tensor]:
        """Return tensors that, together, depend on every layer of the heads."""
        raise NotImplementedError

    def head_outputs(self) -> list[nn.Module]:
        """Return the heads' last layers."""
        raise NotImplementedError

    def traced_outputs(self, images: Tensor) -> list[Tensor]:
        forward = self(images)
        branches = [branch(forward.features) for branch in self.branches.values()]
        return [*self.traced_heads(forward.outputs), *branches]

    def fixed_width_layers(self) -> list[nn.Module]:
        return [*self.trunk.fixed_width_layers(), *self.head_outputs(), *self.branches.values()]


def pyramid(maps: Tensor) -> list[Tensor]:
    """Return the maps at each of the `STRIDES`, padded so that every stride is exact."""
    padding = -maps.shape[-1] % (STRIDES[-1] // STRIDES[0])
    levels = [functional.pad(maps, [0, padding, 0, padding]) if padding else maps]
    for _ in STRIDES[1:]:
        levels.append(functional.max_pool2d(levels[-1], 2))
    return levels


def canvas(maps: Tensor) -> tuple[ImageList, int]:
    """Return what torchvision takes for the images behind the maps, and their side in pixels."""
    side = maps.shape[-1] * STRIDES[0]
    padded = side + -side % STRIDES[-1]
    return ImageList(maps.new_empty(len(maps), 0, padded, padded), [(side, side)] * len(maps)), side


def surest(boxes: Tensor, scores: Tensor, groups: Tensor, side: int, overlap: float) -> Tensor:
    """Return, the surest first, the boxes that no surer one of their group overlaps so much."""
    kept: Tensor = nms(boxes + groups[:, None].to(boxes) * (side + 1), scores, overlap)
    torch._check(kept.shape[0] <= MOST_BOXES)  # Without a bound, a traced count overflows.
    return kept
