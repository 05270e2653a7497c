"""Fits a finished model to unlabelled test images, just before it answers on them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedwild.config.schema import Config, MethodOptions, Trait, method_options_type
from fedwild.data.contract import Examples
from fedwild.errors import InputError, suggest
from fedwild.methods.fedicon import FedICONOptions
from fedwild.seeding import generator_for, seeded_initialisation
from fedwild.training.contrast import contrastive_loss
from fedwild.training.task import Batch, batch_size, to_images
from fedwild.training.views import two_views
from fedwild.trust.readings import Probe, Reading
from models.devices import to_device
from models.network import Forward, Network

Pixels = NDArray[np.uint8]
NONE = "none"
MOST_IMAGES = 1024


@dataclass(frozen=True)
class Adaptation:
    """One method, with its options."""

    options: MethodOptions

    @classmethod
    def of(cls, config: Config, choice: str | None = None) -> Self | None:
        """Return the chosen method or, without a choice, the run's own if it has one."""
        name = choice or next(iter(config.providers(Trait.ADAPTS)), NONE)
        if name == NONE:
            return None
        if name not in _METHODS:
            raise InputError(f"There is no adaptation '{name}'. {suggest(name, [*_METHODS, NONE])}")
        options = config.methods.get(name) or method_options_type(name)()
        for need in options.needs() - config.task_options.meets():
            raise InputError(f"{name} does not suit task={config.task}: {need.value}.")
        return cls(options)

    def probe(self, model: Network, pixels: Pixels) -> Probe:
        """Return a probe of a copy of the model, fitted to these images."""
        if not any(isinstance(layer, nn.BatchNorm2d) for layer in model.modules()):
            raise InputError(
                f"{self.options.module_name()} adapts BatchNorm layers, and this model has none "
                "that it trained. Leave it out, or use a convolutional model with model.norm=batch."
            )
        adapted = copy.deepcopy(model)
        if len(pixels):
            # Files come sorted by class, and a batch must be a fair sample.
            shuffled = pixels[np.random.default_rng(0).permutation(len(pixels))]
            _METHODS[self.options.module_name()](self.options, adapted, shuffled)
        return AdaptedProbe(adapted, Probe(model))


class AdaptedProbe(Probe):
    """Answers by the adapted model. Detectors read the original, since adapting hides a shift."""

    def __init__(self, adapted: Network, original: Probe) -> None:
        super().__init__(adapted)
        self.original = original

    def observe(self, inputs: Tensor) -> tuple[Forward, Reading]:
        forward, reading = super().observe(inputs)
        return forward, self.original(inputs)._replace(draws=reading.draws)


def sample_rows(count: int) -> NDArray[np.int64]:
    """Return which of so many images to adapt to: all, or an even spread."""
    return np.linspace(0, count, min(count, MOST_IMAGES), endpoint=False).astype(np.int64)


def sample_of(examples: Examples) -> Pixels:
    """Return the images to adapt to. No label is read."""
    return examples.pixels(sample_rows(len(examples)))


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
def adapt_batch_norm(options: HasPrior, model: Network, pixels: Pixels) -> None:
    """Change the model's statistics."""
    layers = [each for each in model.modules() if isinstance(each, nn.BatchNorm2d)]
    hooks = [layer.register_forward_pre_hook(_Blend(layer, options.prior)) for layer in layers]
    size, device = BATCHES_AT_ONCE * batch_size(pixels.shape[1]), next(model.parameters()).device
    for start in range(0, len(pixels), size):
        model.eval()(to_images(pixels[start : start + size], device))
    for hook in hooks:
        hook.remove()


BATCH_SIZE = 64


def _adapt_by_fedicon(options: FedICONOptions, model: Network, pixels: Pixels) -> None:
    """Tune all but the head, which stays as labels left it, and then the BatchNorm statistics."""
    statistics = {name: each.clone() for name, each in model.named_buffers()}
    # A few images would be learnt by heart.
    if len(pixels) >= BATCH_SIZE:
        with torch.enable_grad(), seeded_initialisation(0, "fedicon"):
            _tune(options, model.train(), pixels)
    model.load_state_dict(statistics, strict=False)
    adapt_batch_norm(options, model, pixels)


def _tune(options: FedICONOptions, model: Network, pixels: Pixels) -> None:
    parameters, generator = list(model.parameters()), generator_for(0, "fedicon")
    anchors, optimizer = (
        [each.detach().clone() for each in parameters],
        torch.optim.SGD(parameters, options.test_lr, momentum=0.9),
    )
    for _ in range(options.test_steps):
        rows = torch.randperm(len(pixels), generator=generator)[:BATCH_SIZE]
        images = to_images(pixels[rows.numpy()], parameters[0].device)
        views = two_views(Batch(images, to_device(rows, images.device)), options, generator)
        loss = contrastive_loss(model(views.images).latents, views.labels, options.temperature)
        drift = sum((a - b).square().sum() for a, b in zip(parameters, anchors, strict=True))
        optimizer.zero_grad()
        (loss + options.test_anchor / 2 * drift).backward()
        optimizer.step()


_METHODS: dict[str, Callable[..., None]] = {
    "bn_adapt": adapt_batch_norm,
    "fedicon": _adapt_by_fedicon,
}
