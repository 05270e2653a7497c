"""Shows which parts of an image made a model give its answer."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from fedwild.errors import InputError
from models.encoders import FrozenBackbone
from models.network import Network

LEAST_SIDE = 4
PASSES, COVERED_SHARE, FADING = 4, 0.025, 0.08
MOST_OPACITY = 0.65


def heatmap(model: Network, image: Tensor, towards: Tensor, against: Tensor | None) -> Tensor:
    """Return each pixel's part in some outputs, from 0 to 1, for a batch of one image.

    A model leans on its best evidence, and has more in reserve. So the hottest places are covered
    in grey, and it is asked again. `towards` and `against` mask the outputs that are explained.
    """
    heat = latest = _evidence(model, image, towards, against)
    covered = torch.zeros_like(heat, dtype=torch.bool)
    for turn in range(1, PASSES):
        left = latest.masked_fill(covered, 0)
        covered |= left > left.flatten().kthvalue(round(left.numel() * (1 - COVERED_SHARE))).values
        latest = _evidence(
            model, image.masked_fill(covered.to(image.device), 0.5), towards, against
        )
        heat = heat.maximum(latest * (1 - FADING * turn))
    return heat


def _evidence(model: Network, image: Tensor, towards: Tensor, against: Tensor | None) -> Tensor:
    """Return the log odds' gradient times the activation (HiResCAM: Draelos and Carin, 2020).

    It is summed over the later half of the layers, whose sum locates evidence better than any one.
    """
    with torch.enable_grad(), _recorded_maps(model, image.device) as maps:
        outputs = model.eval()(image.clone().requires_grad_()).outputs[0]
        odds = outputs[towards].logsumexp(dim=0)
        odds = odds if against is None else odds - outputs[against].logsumexp(dim=0)
    if not (later := maps[len(maps) // 2 :]):
        raise InputError("This model keeps no places in an image, so it has no heatmap.")
    total = torch.zeros(image.shape[2:])
    gradients = torch.autograd.grad(odds, [each for each, _ in later], allow_unused=True)
    for (values, prefix), gradient in zip(later, gradients, strict=True):
        if gradient is not None:
            own, slope = _as_grid(values.detach(), prefix), _as_grid(gradient, prefix)
            part = (slope * (own - own.mean(dim=(2, 3), keepdim=True))).sum(dim=1, keepdim=True)
            total += functional.interpolate(part, total.shape, mode="bilinear")[0, 0].cpu()
    return (total / total.max().clamp_min(1e-30)).clamp_min(0)


@contextmanager
def _recorded_maps(model: Network, device: torch.device) -> Iterator[list[tuple[Tensor, int]]]:
    """Record what enters each of a transformer's blocks, or else each convolution."""
    frozen = [each for each in model.modules() if isinstance(each, FrozenBackbone)]
    parts = [
        *model.modules(),
        *(m for each in frozen for m in each.loaded_encoder(device).modules()),
    ]
    layers: list[tuple[nn.Module, int]] = [
        (block, getattr(each, "num_prefix_tokens"))  # noqa: B009
        for each in parts
        if hasattr(each, "num_prefix_tokens") and hasattr(each, "blocks")
        for block in each.get_submodule("blocks").children()
    ] or [(each, 0) for each in parts if isinstance(each, nn.Conv2d)]
    maps: list[tuple[Tensor, int]] = []

    def recorder(prefix: int) -> Callable[..., None]:
        def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            has_places = inputs[0].ndim == 3 or min(inputs[0].shape[2:]) >= LEAST_SIDE
            if has_places and inputs[0].requires_grad:
                maps.append((inputs[0], prefix))

        return record

    with ExitStack() as hooks:
        for layer, prefix in layers:
            hooks.enter_context(layer.register_forward_pre_hook(recorder(prefix)))
        yield maps


def _as_grid(values: Tensor, prefix: int) -> Tensor:
    if values.ndim == 4:
        return values
    patches = values[:, prefix:].mT
    return patches.unflatten(2, (round(patches.shape[2] ** 0.5), -1))


def at_file_size(
    heat: Tensor, width: int, height: int, *, keeps_aspect: bool
) -> NDArray[np.float32]:
    """Return a heatmap over the file's own pixels, without the black that it was centred on."""
    side, longest = len(heat), max(width, height)
    own = [side * each / longest if keeps_aspect else side for each in (width, height)]
    left, top = ((side - each) / 2 for each in own)
    box = left, top, left + own[0], top + own[1]
    return np.asarray(
        Image.fromarray(heat.numpy()).resize((width, height), Image.Resampling.BILINEAR, box)
    )


def overlaid(image: Image.Image, heat: NDArray[np.float32]) -> Image.Image:
    """Return the image in grey, under a colour that grows with the heat."""
    red_to_yellow = np.stack([np.ones_like(heat), heat, np.zeros_like(heat)], axis=2)
    colours = Image.fromarray((255 * red_to_yellow).astype(np.uint8))
    opacity = Image.fromarray((255 * MOST_OPACITY * heat).astype(np.uint8))
    return Image.composite(colours, image.convert("L").convert("RGB"), opacity)
