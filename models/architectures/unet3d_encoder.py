"""The contracting half of nnU-Net's 3D U-Net, as MONAI builds it, for classifying whole scans."""

from collections.abc import Sequence

import torch
from torch import Tensor

from models.architectures.unet3d import dyn_unet, levels
from models.network import Backbone, BackboneShape


class VolumeEncoder(Backbone):
    """Takes standardised scans, shaped (count, modalities, x, y, z)."""

    def features(self, inputs: Tensor) -> Tensor:
        """Return each channel's mean, and its maximum, which a small finding can move."""
        with self.precision(inputs):
            maps: Tensor = self(inputs).to(inputs.dtype).flatten(2)
        return torch.cat([maps.mean(dim=2), maps.amax(dim=2)], dim=1)


def backbone(shape: BackboneShape, patch: Sequence[int], spacing: Sequence[float]) -> Backbone:
    """Build it without the level of full resolution, which would take most of the time."""
    own = levels(patch, spacing)[1:]
    whole = dyn_unet(shape, own + [(own[-1][0], [1, 1, 1])] * (3 - len(own)))
    blocks = whole.input_block, *whole.downsamples, whole.bottleneck
    return VolumeEncoder(*blocks, out_channels=2 * whole.filters[-1])
