"""Changes to training images: of geometry, which annotations follow, and of colour and texture."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedwild.data.annotations import NO_CLASS
from models.devices import to_device

CORNERS = ((0, 1), (2, 1), (0, 3), (2, 3))
"""Which of a box's numbers make each corner."""


@dataclass(frozen=True)
class Warp:
    """An affine map for each image of a batch."""

    matrices: Tensor
    """Shaped (count, 2, 3). From a place in the result to its source, both within [-1, 1]."""
    size: int
    """The side of the result, in pixels."""

    @cached_property
    def linear(self) -> Tensor:
        """What each map does to a direction, from the source to the result."""
        # Unlike `inv`, it does not wait for a GPU to say that there is an inverse.
        inverse: Tensor = torch.linalg.inv_ex(self.matrices[:, :, :2]).inverse
        return inverse

    @property
    def mirrors(self) -> Tensor:
        """Whether each map swaps left and right."""
        determinants: Tensor = torch.linalg.det(self.linear)
        return determinants < 0

    def images(self, images: Tensor) -> Tensor:
        """Resample images. What lies beyond the edge repeats the edge."""
        return functional.grid_sample(
            images, self._grid, padding_mode="border", align_corners=False
        )

    def maps(self, maps: Tensor) -> Tensor:
        """Move maps shaped (count, size, size, channels), unblended. Beyond the edge lies NaN."""
        source = maps.float().movedim(-1, 1)
        moved = functional.grid_sample(source, self._grid, "nearest", "border", align_corners=False)
        is_outside = (self._grid.abs() > 1).any(dim=-1, keepdim=True)
        return moved.movedim(1, -1).masked_fill(is_outside, math.nan)

    def masks(self, masks: Tensor) -> Tensor:
        """Move classes shaped (count, size, size). Beyond the edge lies NO_CLASS."""
        return self.maps(masks[..., None])[..., 0].nan_to_num(NO_CLASS).to(masks.dtype)

    def points(self, points: Tensor) -> Tensor:
        """Move x, y shaped (count, n, 2), as shares of the side. Some may leave [0, 1]."""
        shifted = points * 2 - 1 - self.matrices[:, None, :, 2]
        return (shifted @ self.linear.mT + 1) / 2

    def boxes(self, boxes: Tensor) -> Tensor:
        """Return the upright boxes around moved ones, shaped (count, n, 4) and unclipped."""
        pairs = (torch.stack([boxes[..., x], boxes[..., y]], dim=-1) for x, y in CORNERS)
        corners = torch.stack([self.points(each) for each in pairs])
        return torch.cat([corners.amin(dim=0), corners.amax(dim=0)], dim=-1)

    def directions(self, vectors: Tensor) -> Tensor:
        """Turn and mirror x, y, z shaped (count, ..., 3) with the image, at the same length."""
        left, _, right = torch.linalg.svd(self.linear)
        flat = vectors.flatten(1, -2)
        turned = torch.cat([flat[..., :2] @ (left @ right).mT, flat[..., 2:]], dim=-1)
        return turned.view(vectors.shape)

    @cached_property
    def _grid(self) -> Tensor:
        # As `affine_grid`, in a tenth of its time.
        centres = (to_device(torch.arange(self.size), self.matrices) * 2 + 1) / self.size - 1
        across, down, shift = self.matrices[..., None].unbind(dim=2)
        planes = (across * centres + shift)[:, :, None, :] + (down * centres)[..., None]
        return planes.permute(0, 2, 3, 1)


def small_warp(images: Tensor, bound: float, generator: torch.Generator) -> Warp:
    """Rotate, shear, shift and stretch each image within `bound`, and zoom within twice that."""
    draws = (torch.rand(6, len(images), generator=generator) * 2 - 1) * bound
    angle, shear, zoom, stretch, right, down = draws
    cos, sin, wide, tall = angle.cos(), angle.sin(), (2 * zoom + stretch).exp(), (2 * zoom).exp()
    entries = [cos * wide, (shear - sin) * wide, right, sin * tall, cos * tall, down]
    return Warp(
        to_device(torch.stack(entries, dim=1).view(-1, 2, 3), images.device), images.shape[-1]
    )


KERNEL_SIZES = (1, 3, 5, 7)
Change = Callable[[Tensor, torch.Generator], Tensor]


def random_filter(images: Tensor, generator: torch.Generator) -> Tensor:
    """Convolve each image with its own random filter, and blend that with the original."""
    count, channels = images.shape[:2]
    size = KERNEL_SIZES[int(torch.randint(len(KERNEL_SIZES), (), generator=generator))]
    filters = torch.randn(count, channels, channels, size, size, generator=generator)
    padded = functional.pad(images * 2 - 1, [size // 2] * 4, mode="replicate")
    restyled = _stretch(_convolve_each(padded, to_device(filters, images)))
    original_share = to_device(torch.rand(count, 1, 1, 1, generator=generator), images.device)
    return torch.lerp(restyled, images, original_share)


def mix_amplitudes(images: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
    """Give each image a share of the Fourier amplitudes of another, by index. Unclipped."""
    # As two planes, on which arithmetic is several times faster than on complex numbers.
    real, imaginary = torch.view_as_real(torch.fft.rfft2(images)).movedim(-1, 0).contiguous()
    own = real.square().addcmul_(imaginary, imaginary).sqrt_()
    wanted = own.lerp(own.index_select(0, partners), shares.view(-1, 1, 1, 1))
    is_absent = 1 - own.sign()  # Such a wave gets phase 0.
    factor = wanted.div_(own.add_(is_absent))
    spectrum = torch.complex(real.add_(is_absent).mul_(factor), imaginary.mul_(factor))
    mixed: Tensor = torch.fft.irfft2(spectrum, s=images.shape[2:])
    return mixed


def fourier_augment(images: Tensor, probability: float, generator: torch.Generator) -> Tensor:
    """Mix a share of the images' amplitudes with those of others in the batch."""
    chosen = draw_subset(len(images), probability, generator)
    if not len(chosen):
        return images
    partners = torch.randint(len(images), (len(chosen),), generator=generator)
    shares = torch.rand(len(chosen), generator=generator)
    partners = to_device(torch.arange(len(images)).index_copy_(0, chosen, partners), images.device)
    shares = to_device(torch.zeros(len(images)).index_copy_(0, chosen, shares), images.device)
    mixed = mix_amplitudes(images.contiguous(), partners, shares).clamp_(0, 1)
    return (
        mixed if len(chosen) == len(images) else mixed.where(shares.view(-1, 1, 1, 1) > 0, images)
    )


def change_some(
    images: Tensor, changes: list[Change], probability: float, generator: torch.Generator
) -> Tensor:
    """Return a copy in which each change has met its own random share of the images."""
    # In planes, on which filters and FFTs are faster than with channels last.
    images = images.clone(memory_format=torch.contiguous_format)
    for change in changes:
        if len(
            chosen := to_device(draw_subset(len(images), probability, generator), images.device)
        ):
            images.index_copy_(0, chosen, change(images.index_select(0, chosen), generator))
    return images


def draw_subset(count: int, probability: float, generator: torch.Generator) -> Tensor:
    """Return the indices below `count` that pass independent draws."""
    return (torch.rand(count, generator=generator) < probability).nonzero().flatten()


def draw_beta(count: int, concentration: float, generator: torch.Generator) -> Tensor:
    """Return draws from the symmetric Beta distribution, for which torch takes no generator."""
    rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
    return torch.from_numpy(rng.beta(concentration, concentration, count)).float()


def _convolve_each(padded: Tensor, filters: Tensor) -> Tensor:
    """A matrix product applies the filters' columns, and a sum of shifts joins them.

    A grouped convolution takes twice as long, and is compiled for each count of images.
    """
    count, channels, _, size, _ = filters.shape
    height, width = (side - size + 1 for side in padded.shape[2:])
    rows = padded.unfold(2, height, 1).mT.reshape(count, channels * size, -1)
    columns = filters.movedim(-1, 1).reshape(count, size * channels, -1)
    parts = (columns @ rows).view(count, size, channels, height, -1)
    filtered = parts[:, 0, ..., :width].clone()
    for shift in range(1, size):
        filtered += parts[:, shift, ..., shift : shift + width]
    return filtered


def _stretch(images: Tensor) -> Tensor:
    low = images.amin(dim=(1, 2, 3), keepdim=True)
    high = images.amax(dim=(1, 2, 3), keepdim=True)
    return (images - low).div_((high - low).clamp_min(1e-6))
