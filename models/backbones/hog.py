"""Fixed histograms of oriented gradients (Dalal and Triggs, 2005), and one learned layer.

Under DP-SGD a small site cannot afford to learn its first layers, so fixed ones do better.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.network import Backbone, BackboneShape

ORIENTATIONS = 8
CELLS = 6
HIDDEN = 64


class OrientedGradients(nn.Module):
    """Gives an image's edge strength by cell and orientation, whatever its contrast."""

    def forward(self, images: Tensor) -> Tensor:
        smooth = functional.avg_pool2d(images, 2, stride=1)
        down, across = _slope(smooth, 2), _slope(smooth, 3)
        # Doubling the angle makes dark-on-light and light-on-dark the same edge.
        cosine, sine = (across**2 - down**2).sum(1, True), (2 * across * down).sum(1, True)
        energy = (cosine**2 + sine**2).clamp_min(1e-16).sqrt()
        angles = torch.arange(ORIENTATIONS, device=images.device) * (2 * torch.pi / ORIENTATIONS)
        alignment = (
            cosine * angles.cos()[:, None, None] + sine * angles.sin()[:, None, None]
        ) / energy
        votes = energy.sqrt() * alignment.relu() ** 3
        cells = functional.adaptive_avg_pool2d(votes, CELLS).sqrt().flatten(1)
        return functional.layer_norm(cells, cells.shape[1:])[:, :, None, None]


def _slope(values: Tensor, axis: int) -> Tensor:
    """Return what `torch.gradient` does, which cannot be exported."""
    steps, inner = values.diff(dim=axis), values.shape[axis] - 2
    central = (values.narrow(axis, 2, inner) - values.narrow(axis, 0, inner)) / 2
    return torch.cat([steps.narrow(axis, 0, 1), central, steps.narrow(axis, inner, 1)], dim=axis)


def build(shape: BackboneShape) -> Backbone:
    """Build the network."""
    width = shape.channels(HIDDEN)
    learned = nn.Conv2d(ORIENTATIONS * CELLS**2, width, 1, bias=False)
    return Backbone(
        OrientedGradients(), learned, shape.norm_layer(width), nn.ReLU(), out_channels=width
    )
