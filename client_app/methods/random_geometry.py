"""Random flips, turns, zooms and crops."""

import math

import torch
from torch import Tensor

from client_app.context import ClientMethod
from fedwild.methods.random_geometry import RandomGeometryOptions
from fedwild.training.augmentation import Warp
from fedwild.training.task import Batch
from models.devices import to_device


class RandomGeometryClient(ClientMethod[RandomGeometryOptions]):
    """Changes each image by itself, so it suits DP-SGD."""

    def transform(self, batch: Batch) -> Batch:
        if not any(self.options.model_dump().values()):
            return batch
        return self.context.task.moved(batch, draw_warp(batch.images, self.options, self.generator))


def draw_warp(images: Tensor, options: RandomGeometryOptions, generator: torch.Generator) -> Warp:
    """Return a view of each image, which lies within it but for `shift` and a turn's corners."""
    size = options.crop or images.shape[-1]
    side, turn, angle, zoom, right, down = torch.rand(6, len(images), generator=generator) * 2 - 1
    sign = torch.where((side < 0) & options.flip, -1.0, 1.0)
    angle = angle * math.radians(options.rotation)
    angle += (2 * turn).floor() * math.pi / 2 * options.quarter_turns
    span = (zoom * options.zoom).exp() * size / images.shape[-1]
    room = (1 - span).abs() + 2 * options.shift
    cos, sin = angle.cos() * span, angle.sin() * span
    entries = [cos * sign, -sin, right * room, sin * sign, cos, down * room]
    return Warp(to_device(torch.stack(entries, dim=1).view(-1, 2, 3), images.device), size)
