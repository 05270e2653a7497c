"""A fixed first stage that shows a network an image's contours beside its colours."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.devices import to_device

EDGE_CHANNELS = 4
# Floors, so that a blank image's noise is not raised to full contrast.
MIN_VARIANCE = 4e-3
MIN_WINDOW_VARIANCE = 2e-4
MIN_EDGE = 0.04
# About the mean of the scaled edge strengths.
EDGE_CENTRE = 0.6


class Contours(nn.Module):
    """Maps an image in [-1, 1] to its colours at unit contrast, and four directions of edge.

    An edge is the same for dark on light as for light on dark, and in any colour. Contrast is that
    of the whole image, or of a square of `window` pixels around each pixel.
    """

    def __init__(self, window: int | None = None) -> None:
        super().__init__()
        self.window = window

    def forward(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            images = images.contiguous()  # Twice as fast as channels-last.
            mean = self._mean(images)
            centred = images - mean
            if self.window:
                colours = centred / (self._power(centred) + MIN_WINDOW_VARIANCE).sqrt()
            else:  # The mean colour stays visible, since it may carry the label.
                colours = centred / (self._power(centred) + MIN_VARIANCE).sqrt() + mean / 2
            edges = edge_strengths(images)
            edges = edges / (self._power(edges).sqrt() + MIN_EDGE) - EDGE_CENTRE
            return torch.cat([colours, edges], dim=1).contiguous(memory_format=torch.channels_last)

    def _mean(self, values: Tensor) -> Tensor:
        if not self.window:
            return values.mean(dim=(2, 3), keepdim=True)
        # As products with banded matrices, which is many times faster than pooling.
        down, across = (
            to_device(_band(side, self.window // 2), values) for side in values.shape[2:]
        )
        return down @ values @ across.T

    def _power(self, values: Tensor) -> Tensor:
        if self.window:
            return self._mean((values**2).mean(dim=1, keepdim=True))
        return self._mean(values**2).mean(dim=1, keepdim=True)


def _band(side: int, reach: int) -> Tensor:
    is_near = (torch.arange(side)[:, None] - torch.arange(side)).abs() <= reach
    return is_near / is_near.sum(dim=1, keepdim=True)


def edge_strengths(images: Tensor) -> Tensor:
    """Return the size of the colour change across, down, and along both diagonals (Sobel)."""
    padded = functional.pad(images, [1] * 4, mode="replicate")
    tall = padded[:, :, :-2].add(padded[:, :, 1:-1], alpha=2).add_(padded[:, :, 2:])
    wide = padded[..., :-2].add(padded[..., 1:-1], alpha=2).add_(padded[..., 2:])
    across, down = tall[..., 2:] - tall[..., :-2], wide[:, :, 2:] - wide[:, :, :-2]
    diagonals = [(across + down).square_().sum(dim=1) / 2, (across - down).square_().sum(dim=1) / 2]
    straight = [across.square_().sum(dim=1), down.square_().sum(dim=1)]
    return torch.stack([*straight, *diagonals], dim=1).sqrt_()
