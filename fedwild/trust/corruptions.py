"""Common corruptions at five severities, after Hendrycks and Dietterich (2019).

Each takes RGB images in [0, 1], shaped (count, 3, size, size). Lengths are in pixels of a
32-pixel image and grow with the size, so that a severity looks alike at any resolution.
"""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Generator, Tensor
from torch.nn import functional

from fedwild.data.annotations import Annotations
from fedwild.data.contract import Examples
from fedwild.seeding import generator_for

SEVERITIES = (1, 2, 3, 4, 5)
REFERENCE_SIZE = 32


def gaussian_noise(images: Tensor, deviation: float, generator: Generator) -> Tensor:
    """Add a sensor's read noise."""
    return images + deviation * torch.randn(images.shape, generator=generator)


def shot_noise(images: Tensor, photons: float, generator: Generator) -> Tensor:
    """Count photons, of which white has this many."""
    return torch.poisson(images * photons, generator) / photons


def impulse_noise(images: Tensor, share: float, generator: Generator) -> Tensor:
    """Turn a share of the values fully on or off."""
    draws = torch.rand(images.shape, generator=generator)
    return torch.where(draws < share, (draws < share / 2).float(), images)


def defocus_blur(images: Tensor, radius: float, generator: Generator) -> Tensor:
    """Spread each point over a disc."""
    radius = _pixels(radius, images)
    down, across = _offsets(radius)
    disc = (radius + 0.5 - torch.hypot(down, across)).clamp(0, 1)
    return _blurred(images, disc.expand(len(images), -1, -1))


def motion_blur(images: Tensor, reach: float, generator: Generator) -> Tensor:
    """Spread each point along a line, at a random angle."""
    reach = _pixels(reach, images)
    down, across = _offsets(reach)
    angle = torch.rand(len(images), 1, 1, generator=generator) * math.pi
    along = across * angle.cos() + down * angle.sin()
    beside = down * angle.cos() - across * angle.sin()
    return _blurred(images, (reach + 0.5 - along.abs()).clamp(0, 1) * (1 - beside.abs()).relu())


def zoom_blur(images: Tensor, zoom: float, generator: Generator) -> Tensor:
    """Average over a zoom towards the centre."""
    grid = _pixel_grid(images)
    views = [_sampled(images, grid / factor) for factor in torch.linspace(1, zoom, 8)]
    return torch.stack(views).mean(dim=0)


def elastic(images: Tensor, deviation: float, generator: Generator) -> Tensor:
    """Displace pixels by a smooth random field."""
    field = _smooth_noise(images, channels=2, cells=8, generator=generator).permute(0, 2, 3, 1)
    return _sampled(images, _pixel_grid(images) + field * deviation * 2 / REFERENCE_SIZE)


def fog(images: Tensor, density: float, generator: Generator) -> Tensor:
    """Veil the image in uneven grey cloud."""
    cloud = sum(_smooth_noise(images, 1, cells, generator) / cells for cells in (2, 4, 8, 16))
    return torch.lerp(images, 0.75 + 0.3 * torch.as_tensor(cloud), density)


def brightness(images: Tensor, gain: float, generator: Generator) -> Tensor:
    """Add to HSV's value, and keep hue and saturation."""
    value = images.amax(dim=1, keepdim=True)
    return torch.where(value > 0, images / value, 1) * (value + gain).clamp_max(1)


def contrast(images: Tensor, kept: float, generator: Generator) -> Tensor:
    """Pull each channel towards its mean."""
    return torch.lerp(images.mean(dim=(2, 3), keepdim=True), images, kept)


def pixelate(images: Tensor, kept: float, generator: Generator) -> Tensor:
    """Lower the resolution."""
    size = images.shape[-1]
    small = functional.adaptive_avg_pool2d(images, round(min(size, REFERENCE_SIZE) * kept))
    enlarged: Tensor = functional.interpolate(small, size, mode="nearest-exact")
    return enlarged


def jpeg(images: Tensor, quality: float, generator: Generator) -> Tensor:
    """Save as JPEG and read back."""

    def saved(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if pixels.shape[2:] > (3,):  # JPEG holds no more bands than RGB.
            return np.dstack([saved(band) for band in np.moveaxis(pixels, 2, 0)])
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=round(quality))
        return np.asarray(Image.open(file))

    return _as_images(np.stack([saved(each) for each in _as_pixels(images)]))


Corruption = Callable[[Tensor, float, Generator], Tensor]
STRENGTHS: dict[Corruption, tuple[float, ...]] = {
    gaussian_noise: (0.04, 0.06, 0.08, 0.09, 0.1),
    shot_noise: (500, 250, 100, 75, 50),
    impulse_noise: (0.01, 0.02, 0.03, 0.05, 0.07),
    defocus_blur: (0.7, 1, 1.3, 1.7, 2.2),
    motion_blur: (1, 1.5, 2, 3, 4),
    zoom_blur: (1.06, 1.11, 1.16, 1.21, 1.26),
    elastic: (0.3, 0.5, 0.75, 1, 1.4),
    fog: (0.15, 0.3, 0.45, 0.55, 0.65),
    brightness: (0.05, 0.1, 0.15, 0.2, 0.3),
    contrast: (0.75, 0.5, 0.4, 0.3, 0.15),
    pixelate: (0.9, 0.75, 0.6, 0.45, 0.35),
    jpeg: (80, 60, 40, 25, 12),
}
CORRUPTIONS = {corruption.__name__: corruption for corruption in STRENGTHS}


@dataclass(frozen=True)
class Corrupted:
    """Examples seen through a corruption. Every model is shown the same corrupted images."""

    clean: Examples
    kind: str
    severity: int

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.clean.labels

    def __len__(self) -> int:
        return len(self.clean)

    def annotations(self, indices: NDArray[np.int64]) -> Annotations:
        """Return the clean images' annotations."""
        return self.clean.annotations(indices)

    def pixels(self, indices: NDArray[np.int64]) -> NDArray[np.uint8]:
        corruption = CORRUPTIONS[self.kind]
        generator = generator_for(0, self.kind, *indices[:1].tolist())
        images = _as_images(self.clean.pixels(indices))
        return _as_pixels(corruption(images, STRENGTHS[corruption][self.severity - 1], generator))


def _as_images(pixels: NDArray[np.uint8]) -> Tensor:
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def _as_pixels(images: Tensor) -> NDArray[np.uint8]:
    return (images.clamp(0, 1) * 255).round().byte().permute(0, 2, 3, 1).contiguous().numpy()


def _pixels(length: float, images: Tensor) -> float:
    return length * images.shape[-1] / REFERENCE_SIZE


def _offsets(reach: float) -> tuple[Tensor, ...]:
    steps = torch.arange(-math.ceil(reach), math.ceil(reach) + 1.0)
    return torch.meshgrid(steps, steps, indexing="ij")


def _blurred(images: Tensor, kernels: Tensor) -> Tensor:
    """Convolve each image with its own kernel, by laying the batch along the channels."""
    padded = functional.pad(images, [kernels.shape[-1] // 2] * 4, mode="replicate")
    weights = kernels / kernels.sum(dim=(1, 2), keepdim=True)
    blurred = functional.conv2d(padded.transpose(0, 1), weights[:, None], groups=len(images))
    return blurred.transpose(0, 1)


def _smooth_noise(images: Tensor, channels: int, cells: int, generator: Generator) -> Tensor:
    coarse = torch.randn(len(images), channels, cells, cells, generator=generator)
    smooth: Tensor = functional.interpolate(coarse, images.shape[2:], mode="bicubic")
    return smooth


def _pixel_grid(images: Tensor) -> Tensor:
    identity = torch.eye(2, 3).expand(len(images), -1, -1)
    return functional.affine_grid(identity, list(images.shape), align_corners=False)


def _sampled(images: Tensor, grid: Tensor) -> Tensor:
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
