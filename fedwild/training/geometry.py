"""Draws the flips, turns, zooms and crops of `random_geometry`."""

import math
import zlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fedwild.methods.random_geometry import RandomGeometryOptions
from fedwild.seeding import generator_for
from fedwild.training.augmentation import Warp
from fedwild.training.task import Batch, Task
from fedwild.training.trainer import Hooks
from models.devices import to_device

DRAWS = 6


@dataclass
class Geometry(Hooks):
    """Gives training a view of each image with its annotations, or several if it is cropped."""

    task: Task[Any]
    options: RandomGeometryOptions
    generator: torch.Generator

    def transform(self, batch: Batch) -> Batch:
        options = self.options
        if not any(options.model_dump(exclude={"crops"}).values()):
            return batch
        count = options.crops if options.crop else 1
        warps = (draw_warp(batch.images, options, self.generator) for _ in range(count))
        views = [self.task.moved(batch, each) for each in warps]
        images, labels, marks = zip(*views, strict=True)
        annotations = {name: torch.cat([each[name] for each in marks]) for name in marks[0]}
        return Batch(torch.cat(images), torch.cat(labels), annotations) if views[1:] else views[0]


def draw_warp(images: Tensor, options: RandomGeometryOptions, generator: torch.Generator) -> Warp:
    """Return a view of each image, which lies within it but for `shift` and a turn's corners."""
    size = options.crop or images.shape[-1]
    if options.views:
        views = torch.randint(options.views, (len(images),), generator=generator).tolist()
        draws = torch.stack([*map(_draws_of_view, images, views)], dim=1)
    else:
        draws = torch.rand(DRAWS, len(images), generator=generator) * 2 - 1
    side, turn, angle, zoom, right, down = draws
    sign = torch.where((side < 0) & options.flip, -1.0, 1.0)
    angle = angle * math.radians(options.rotation)
    angle += (2 * turn).floor() * math.pi / 2 * options.quarter_turns
    span = (zoom * options.zoom).exp() * size / images.shape[-1]
    room = (1 - span).abs() + 2 * options.shift
    cos, sin = angle.cos() * span, angle.sin() * span
    entries = [cos * sign, -sin, right * room, sin * sign, cos, down * room]
    return Warp(to_device(torch.stack(entries, dim=1).view(-1, 2, 3), images.device), size)


def _draws_of_view(image: Tensor, view: int) -> Tensor:
    """They depend on the image alone. Its first view is itself, and every other one is mirrored."""
    if not view:
        return torch.zeros(DRAWS)
    name = zlib.crc32((image[:, ::4, ::4] * 255).round().byte().cpu().numpy().tobytes())
    draws = torch.rand(DRAWS, generator=generator_for(name, view)) * 2 - 1
    draws[0] = -1 if view % 2 else 1
    return draws
