"""Random views of a batch of images, for learning without labels. Draws are made on the CPU."""

import math

import torch
from torch import Tensor

from fedwild.methods import ViewOptions
from fedwild.training.augmentation import Warp
from fedwild.training.task import Batch
from models.devices import to_device

WEAK_SHIFT = 0.2
"""Of half the side."""
STRONG_TURN = math.radians(15)
GREY_SHARE = 0.2
CUTOUT_SIDE = 0.35


def weak_view(images: Tensor, options: ViewOptions, generator: torch.Generator) -> Tensor:
    """Shift, and perhaps mirror."""
    ones = torch.ones(len(images))
    return _framed(images, ones, 0 * ones, WEAK_SHIFT * ones, options, generator)


def strong_view(images: Tensor, options: ViewOptions, generator: torch.Generator) -> Tensor:
    """Crop, turn, recolour, and blank out a square."""
    span, angle = torch.rand(2, len(images), generator=generator)
    span = options.min_crop_share + (1 - options.min_crop_share) * span
    angle, room = STRONG_TURN * (2 * angle - 1), 1 - span + WEAK_SHIFT / 2
    framed = _framed(images, span, angle, room, options, generator)
    return _cut_out(_recoloured(framed, options.colour, generator), generator)


def two_views(batch: Batch, options: ViewOptions, generator: torch.Generator) -> Batch:
    """Return a strong view of each example, and then another of each."""
    twice = batch.rows(torch.arange(len(batch.images)).repeat(2))
    return twice._replace(images=strong_view(twice.images, options, generator))


def _framed(
    images: Tensor,
    span: Tensor,
    angle: Tensor,
    room: Tensor,
    options: ViewOptions,
    generator: torch.Generator,
) -> Tensor:
    side, right, down = torch.rand(3, len(images), generator=generator) * 2 - 1
    sign = torch.where((side < 0) & options.flip, -1.0, 1.0)
    cos, sin = angle.cos() * span, angle.sin() * span
    entries = [cos * sign, -sin, right * room, sin * sign, cos, down * room]
    matrices = to_device(torch.stack(entries, dim=1).view(-1, 2, 3), images.device)
    return Warp(matrices, images.shape[-1]).images(images)


def _recoloured(images: Tensor, strength: float, generator: torch.Generator) -> Tensor:
    """Saturation, hue, contrast and brightness, as one affine map of each image's colours."""
    count, bands = images.shape[:2]
    saturation, contrast, brightness = strength * (
        2 * torch.rand(3, count, 1, 1, generator=generator) - 1
    )
    is_grey = torch.rand(count, 1, 1, generator=generator) < GREY_SHARE * (strength > 0)
    grey = torch.full((bands, bands), 1 / bands)
    tints = torch.eye(bands) + strength * torch.randn(count, bands, bands, generator=generator) / 2
    mixing = (grey + (1 + saturation) * ~is_grey * tints @ (torch.eye(bands) - grey)) * (
        1 + contrast
    )
    values = images.flatten(2)
    mean = values.mean(dim=(1, 2), keepdim=True)
    mixed = torch.baddbmm(
        mean + to_device(brightness, mean) / 2, to_device(mixing, values), values - mean
    )
    return mixed.clamp(0, 1).view(images.shape)


def _cut_out(images: Tensor, generator: torch.Generator) -> Tensor:
    centres = torch.rand(2, len(images), 1, generator=generator)
    rows, columns = (torch.linspace(0, 1, images.shape[-1]) - centres).abs() < CUTOUT_SIDE / 2
    hidden = to_device(rows[:, None, :, None] & columns[:, None, None, :], images.device)
    return images.masked_fill(hidden, 0.5).contiguous(memory_format=torch.channels_last)
