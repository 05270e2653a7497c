"""BatchNorm statistics of the test images, with the training ones as a prior.

Schneider et al., 2020.
"""

from typing import Protocol

import torch
from torch import Tensor, nn

from fedwild.adaptation import Pixels
from fedwild.tasks.batch import to_images
from fedwild.training.inference import batch_size
from models.network import Network

BATCHES_AT_ONCE = 4
"""The first batch alone decides what later layers are shown of it, so it should be large."""


class HasPrior(Protocol):
    """The options of a method that ends with this one."""

    @property
    def prior(self) -> float: ...


class _Blend:
    """A hook that updates a layer's statistics with each batch, before the layer meets it."""

    def __init__(self, layer: nn.BatchNorm2d, prior: float) -> None:
        assert layer.running_mean is not None
        assert layer.running_var is not None
        self._buffers = layer.running_mean, layer.running_var
        self._trained = [each.double() for each in self._buffers]
        self._prior, self._count = prior, 0
        self._sums = torch.zeros_like(torch.stack(self._trained))

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3), correction=0)
        self._count += len(inputs[0])
        self._sums += len(inputs[0]) * torch.stack([mean, variance + mean.double().square()])
        mean, squares = self._sums / self._count
        share = self._count / (self._count + self._prior)
        measured = mean, (squares - mean.square()).clamp_min(0)
        for buffer, trained, own in zip(self._buffers, self._trained, measured, strict=True):
            buffer.copy_(trained.lerp(own, share))


@torch.no_grad()
def adapt(options: HasPrior, model: Network, pixels: Pixels) -> None:
    """Change the model's statistics."""
    layers = [each for each in model.modules() if isinstance(each, nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(_Blend(layer, options.prior)) for layer in layers]
    size, device = BATCHES_AT_ONCE * batch_size(pixels.shape[1]), next(model.parameters()).device
    for start in range(0, len(pixels), size):
        model.eval()(to_images(pixels[start : start + size], device))
    for hook in hooks:
        hook.remove()
