"""Uneven light, and a worse lens and sensor."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from client_app.context import ClientMethod
from fedwild.methods.random_optics import RandomOpticsOptions
from fedwild.training.augmentation import change_some
from fedwild.training.task import Batch
from models.devices import to_device

LIGHT_PATCHES = 5
MOST_LIGHT = 0.6
BLUR_TAPS = (1, 4, 6, 4, 1)
LEAST_CONTRAST = 0.25
MOST_BRIGHTNESS = 0.15
MOST_NOISE = 0.03


def random_light(images: Tensor, generator: torch.Generator) -> Tensor:
    """Blend each image with its own smooth field of colours."""
    patches = torch.rand(*images.shape[:2], LIGHT_PATCHES, LIGHT_PATCHES, generator=generator)
    down, across = (to_device(_enlarging(side), images) for side in images.shape[2:])
    field = down @ (to_device(patches, images) @ across.T)
    return images.lerp(field.clamp(0, 1), MOST_LIGHT * _strengths(images, generator))


def random_lens(images: Tensor, generator: torch.Generator) -> Tensor:
    """Blur, fade, brighten or darken, and add noise to each image, each by its own amount."""
    down, across = (to_device(_blurring(side), images) for side in images.shape[2:])
    blurred = down @ (images @ across.T)
    images = images.lerp(blurred, _strengths(images, generator))
    grey = images.mean(dim=(1, 2, 3), keepdim=True)
    fading = (1 - LEAST_CONTRAST) * _strengths(images, generator)
    brightening = MOST_BRIGHTNESS * (2 * _strengths(images, generator) - 1)
    images.mul_(1 - fading).add_(fading * grey + brightening)
    noise = to_device(torch.randn(images.shape, generator=generator), images)
    return images.addcmul_(noise, _strengths(images, generator), value=MOST_NOISE).clamp_(0, 1)


# Both filters act on rows and on columns apart, and are several times faster as matrices.
@lru_cache(maxsize=4)
def _enlarging(side: int) -> Tensor:
    each_patch = torch.eye(LIGHT_PATCHES)[None, None]
    return functional.interpolate(each_patch, (side, LIGHT_PATCHES), mode="bicubic")[0, 0]


@lru_cache(maxsize=4)
def _blurring(side: int) -> Tensor:
    taps = torch.tensor(BLUR_TAPS) / sum(BLUR_TAPS)
    sources = (torch.arange(side)[:, None] + torch.arange(len(taps)) - len(taps) // 2).clamp(
        0, side - 1
    )
    return torch.zeros(side, side).scatter_add_(1, sources, taps.expand(side, -1))


def _strengths(images: Tensor, generator: torch.Generator) -> Tensor:
    return to_device(torch.rand(len(images), 1, 1, 1, generator=generator), images)


class RandomOpticsClient(ClientMethod[RandomOpticsOptions]):
    """Changes each image by itself, so it suits DP-SGD."""

    def transform(self, batch: Batch) -> Batch:
        share = self.options.probability
        images = change_some(batch.images, [random_light, random_lens], share, self.generator)
        return batch._replace(images=images)
