"""nnU-Net's 3D U-Net (Isensee et al., 2021), as MONAI builds it, shaped by the patch it takes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from models.network import Backbone, BackboneShape, Forward, Network

if TYPE_CHECKING:
    from monai.networks.nets import DynUNet

FIRST_WIDTH, MOST_WIDTH = 32, 320
GROUPS = 4
"""Of channels, for normalising. A batch of two patches is too small for BatchNorm."""
LEAST_SIDE, MOST_LEVELS = 4, 6


def levels(patch: Sequence[int], spacing: Sequence[float]) -> list[tuple[list[int], list[int]]]:
    """Return each level's kernel and stride. A coarse axis waits until the others are as coarse."""
    sides, steps, stride = list(patch), list(spacing), [1, 1, 1]
    found = []
    while True:
        found.append(([3 if step <= 2 * min(steps) else 1 for step in steps], stride))
        can_halve = [side % 2 == 0 and side >= 2 * LEAST_SIDE for side in sides]
        if not any(can_halve) or len(found) == MOST_LEVELS:
            # MONAI needs three levels, which the smallest patches do not give.
            return found + [(found[-1][0], [1, 1, 1])] * (3 - len(found))
        finest = min(step for step, can in zip(steps, can_halve, strict=True) if can)
        stride = [1 + (can and e < 2 * finest) for e, can in zip(steps, can_halve, strict=True)]
        sides = [side // by for side, by in zip(sides, stride, strict=True)]
        steps = [step * by for step, by in zip(steps, stride, strict=True)]


def dyn_unet(shape: BackboneShape, own_levels: Sequence[tuple[list[int], list[int]]]) -> "DynUNet":
    """Build MONAI's network with these kernels and strides."""
    from monai.networks.nets import DynUNet

    kernels, strides = zip(*own_levels, strict=True)
    nominal = (min(FIRST_WIDTH * 2**level, MOST_WIDTH) for level in range(len(strides)))
    widths = [GROUPS * max(1, round(shape.channels(each) / GROUPS)) for each in nominal]
    norm = ("group", {"num_groups": GROUPS})
    return DynUNet(3, shape.inputs, 1, kernels, strides, strides[1:], widths, norm_name=norm)


def backbone(shape: BackboneShape, patch: Sequence[int], spacing: Sequence[float]) -> Backbone:
    """Build all but the last layer. It gives features for every voxel."""
    whole = dyn_unet(shape, levels(patch, spacing))
    # The whole network lists each of these layers twice, which would double what a site sends.
    return Backbone(whole.skip_layers, out_channels=whole.filters[0])


class VolumeNetwork(Network):
    """From standardised patches, shaped (count, modalities, x, y, z), to logits for each voxel."""

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__()
        self.backbone, self.latent_size = backbone, backbone.out_channels
        self.head = nn.Conv3d(backbone.out_channels, classes, 1)
        self.branches = nn.ModuleDict()

    def forward(self, patches: Tensor) -> Forward:
        if len(patches) == 1 and patches.is_cpu and not torch.compiler.is_exporting():
            # PyTorch convolves a lone patch without oneDNN, which takes longer than two with it.
            return Forward(*(each[:1] for each in self(patches.repeat(2, 1, 1, 1, 1))))
        with self.backbone.precision(patches):
            maps = self.backbone(patches).to(patches.dtype)
        features = maps.mean(dim=(2, 3, 4))
        return Forward(features, self.head(maps), features)
