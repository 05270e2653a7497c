"""Fits a finished model to unlabelled test images, just before it answers on them.

A module here has a method's name, and defines `adapt(options, model, pixels)`.
"""

import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from fedwild.config.schema import Config
from fedwild.data.contract import Examples
from fedwild.discovery import load_part, part_names
from fedwild.errors import InputError, suggest
from fedwild.methods import MethodOptions, Trait, method_options_type
from fedwild.trust.readings import Probe, Reading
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
        if name not in (known := part_names(__name__)):
            raise InputError(f"There is no adaptation '{name}'. {suggest(name, [*known, NONE])}")
        options = config.methods.get(name) or method_options_type(name)()
        for need in options.needs() - config.task_options.meets():
            raise InputError(f"{name} does not suit task={config.task}: {need.value}.")
        return cls(options)

    def probe(self, model: Network, pixels: Pixels) -> Probe:
        """Return a probe of a copy of the model, fitted to these images."""
        if not any(isinstance(layer, nn.BatchNorm2d) for layer in model.modules()):
            raise InputError(
                f"{self.options.module_name()} adapts BatchNorm layers, and this model has none that "
                "it trained. Leave it out, or use a convolutional model with model.norm=batch."
            )
        adapted = copy.deepcopy(model)
        if len(pixels):
            # Files come sorted by class, and a batch must be a fair sample.
            shuffled = pixels[np.random.default_rng(0).permutation(len(pixels))]
            method = load_part(__name__, self.options.module_name(), "adaptation")
            method.adapt(self.options, adapted, shuffled)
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
