"""Batched augmentations of RGB images in [0, 1]. Random draws are made on the CPU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

KERNEL_SIZES = (1, 3, 5, 7)


def random_filter(images: Tensor, generator: torch.Generator) -> Tensor:
    """Convolve each image with its own random filter, and blend that with the original."""
    count, channels, height, width = images.shape
    size = KERNEL_SIZES[int(torch.randint(len(KERNEL_SIZES), (), generator=generator))]
    filters = torch.randn(count * channels, channels, size, size, generator=generator)
    padded = functional.pad(images * 2 - 1, [size // 2] * 4, mode="replicate")
    # With the batch laid along the channels, one grouped convolution serves all images.
    side_by_side = padded.reshape(1, count * channels, *padded.shape[2:])
    filtered = functional.conv2d(side_by_side, filters.to(images.device), groups=count)
    restyled = _stretch(filtered.view(count, channels, height, width))
    original_share = torch.rand(count, 1, 1, 1, generator=generator).to(images.device)
    return torch.lerp(restyled, images, original_share)


def mix_amplitudes(images: Tensor, others: Tensor, shares: Tensor) -> Tensor:
    """Give each image a share of another's Fourier amplitudes, and keep its phase. Unclipped."""
    spectrum = torch.fft.rfft2(images)
    own = _amplitudes(spectrum)
    wanted = torch.lerp(own, _amplitudes(torch.fft.rfft2(others)), shares.view(-1, 1, 1, 1))
    spectrum = torch.where(own > 0, spectrum * (wanted / own), wanted)
    mixed: Tensor = torch.fft.irfft2(spectrum, s=images.shape[2:])
    return mixed


def fourier_augment(images: Tensor, probability: float, generator: torch.Generator) -> Tensor:
    """Mix a share of the images' amplitudes with those of others in the batch."""
    chosen = draw_subset(len(images), probability, generator)
    if not len(chosen):
        return images
    partners = torch.randint(len(images), (len(chosen),), generator=generator)
    shares = torch.rand(len(chosen), generator=generator).to(images.device)
    result = editable(images)
    result[chosen] = mix_amplitudes(result[chosen], result[partners], shares).clamp(0, 1)
    return result


def editable(images: Tensor) -> Tensor:
    """Return a copy in planes, on which filters and FFTs are faster than with channels last."""
    return images.clone(memory_format=torch.contiguous_format)


def draw_subset(count: int, probability: float, generator: torch.Generator) -> Tensor:
    """Return the indices below `count` that pass independent draws."""
    return (torch.rand(count, generator=generator) < probability).nonzero().flatten()


def draw_beta(count: int, concentration: float, generator: torch.Generator) -> Tensor:
    """Return draws from the symmetric Beta distribution, for which torch takes no generator."""
    rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator)))
    return torch.from_numpy(rng.beta(concentration, concentration, count)).float()


def _amplitudes(spectrum: Tensor) -> Tensor:
    """Several times faster than `abs`, which guards against an overflow that cannot occur."""
    return (spectrum.real.square() + spectrum.imag.square()).sqrt()


def _stretch(images: Tensor) -> Tensor:
    low = images.amin(dim=(1, 2, 3), keepdim=True)
    high = images.amax(dim=(1, 2, 3), keepdim=True)
    return (images - low) / (high - low).clamp_min(1e-6)
