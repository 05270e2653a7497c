"""What a guard reads off a network: its answers, and how its earlier layers responded.

Class probabilities from a model's draws, and what they say about its uncertainty.

All of it is done on logarithms, in which confident answers still differ in float32.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwild.data.contract import Examples
from fedwild.training.task import Task, batches
from models.encoders import FrozenBackbone
from models.network import Backbone, Forward, Network
from models.trunks import Trunk

NEVER = -1e30
"""Stands for the log of zero, without the NaN that infinities give."""


def log_probabilities(draws: Tensor, temperature: float | Tensor = 1.0) -> Tensor:
    """Return the log of the mean over draws of each class's probability."""
    return (draws / temperature).log_softmax(dim=2).logsumexp(dim=1) - math.log(draws.shape[1])


def odds_against(log_shares: Tensor) -> Tensor:
    """Return log((1 - p) / p) for each class, which orders answers as 1 - p does."""
    classes = torch.arange(log_shares.shape[1], device=log_shares.device)
    is_top = classes == log_shares.argmax(dim=1, keepdim=True)
    others = log_shares.masked_fill(is_top, NEVER)
    # Only the top class can be so near 1 that subtracting would lose the rest.
    rest = torch.where(is_top, others.logsumexp(dim=1, keepdim=True), (1 - others.exp()).log())
    return rest - log_shares


def disagreement(draws: Tensor, temperature: float | Tensor = 1.0) -> tuple[Tensor, Tensor]:
    """Return each class's variance over draws, and H(mean p) - mean H(p) in nats."""
    logs = (draws / temperature).log_softmax(dim=2)
    shares, log_mean = logs.exp(), log_probabilities(draws, temperature)[:, None]
    variance = (shares - shares.mean(dim=1, keepdim=True)).square().mean(dim=1)
    return variance, (shares * (logs - log_mean)).sum(dim=2).mean(dim=1).clamp_min(0)


# A site sends a square matrix of their product, so both are kept small.
MOST_LAYERS = 4
MOST_CHANNELS = 128


class Reading(NamedTuple):
    """A network's response to each of some images."""

    latents: Tensor
    logits: Tensor
    draws: Tensor
    """The logits of each member or stochastic pass, shaped (images, draws, classes)."""
    spreads: Tensor
    """How much each channel varies across the image, at unit length for each probed layer."""

    def on_cpu(self) -> "Reading":
        """Return the same, where guards are."""
        return Reading(*(each.cpu() for each in self))


class Probe(nn.Module):
    """Runs a network in eval mode. Transformers and frozen encoders give no spreads."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self._layers = _probed_layers(network)
        self.eval()

    @property
    def device(self) -> torch.device:
        """Where the network is."""
        return next(self.parameters()).device

    def forward(self, inputs: Tensor) -> Reading:
        return self.observe(inputs)[1]

    def observe(self, inputs: Tensor) -> tuple[Forward, Reading]:
        """Return the network's answer on a batch, and the reading."""
        spreads, tiles = [], self._tiles(inputs) if self._layers else 0

        def record(layer: nn.Module, arguments: object, maps: Tensor) -> None:
            if maps.ndim == 5:  # A network of volumes may run a lone input twice.
                maps = maps[: inputs.shape[0]].flatten(3)
            if maps.ndim == 4 and maps.shape[2] * maps.shape[3] > 1:
                own = _spread(maps[:, :MOST_CHANNELS].relu())
                if tiles:
                    own = own.unflatten(0, (-1, tiles)).mean(dim=1)
                spreads.append(own)

        hooks = [layer.register_forward_hook(record) for layer in self._layers]
        try:
            forward = self.network(inputs)
        finally:
            for hook in hooks:
                hook.remove()
        latents = forward.latents
        draws = self.network.draws(latents).transpose(0, 1)
        side_by_side = torch.cat(spreads, dim=1) if spreads else latents[:, :0]
        return forward, Reading(latents, self.network.logits(forward), draws, side_by_side)

    def _tiles(self, inputs: Tensor) -> int:
        """Return how many windows the backbone is shown of each image, or 0 if it is whole."""
        trunk = next((each for each in self.network.modules() if isinstance(each, Trunk)), None)
        return trunk.windows_along(inputs.shape[-1]) ** 2 if trunk else 0

    @torch.no_grad()
    def read(self, inputs: Tensor) -> Reading:
        """Return the reading of one batch, on the CPU."""
        return self.observe(inputs)[1].on_cpu()

    def read_labelled(self, task: Task[Any], examples: Examples) -> tuple[Reading, Tensor]:
        """Return the reading of all examples, and their labels."""
        task = task.for_guard()
        if not len(examples):  # Not every network takes an empty batch, so it is shown a blank.
            none = task.collate(examples, torch.arange(0), self.device)
            blank = self.read(none.images.new_zeros(1, *none.images.shape[1:]))
            return Reading(*(each[:0] for each in blank)), none.labels.cpu()
        chunks = batches(task, examples, self.device)
        readings, labels = zip(*((self.read(b.images), b.labels) for b in chunks), strict=True)
        return joined(readings), torch.cat(labels).cpu()

    def spread_size(self, image_size: int | tuple[int, ...], channels: int = 3) -> int:
        """Return how many spreads an image has."""
        if not self._layers:
            return 0
        sides = (image_size,) * 2 if isinstance(image_size, int) else image_size
        blank = torch.zeros(1, channels, *sides, device=self.device)
        return self.read(blank).spreads.shape[1]


def joined(readings: Iterable[Reading]) -> Reading:
    """Return several readings as one."""
    return Reading(*map(torch.cat, zip(*readings, strict=True)))


def _probed_layers(network: Network) -> list[nn.Module]:
    """Return normalisations evenly spaced through the backbone; an ensemble's first member's."""
    backbone = next(each for each in network.modules() if isinstance(each, Backbone))
    if isinstance(backbone, FrozenBackbone):
        return []  # Sites hold only its features.
    layers = [
        each for each in backbone.modules() if isinstance(each, nn.BatchNorm2d | nn.GroupNorm)
    ]
    places = torch.linspace(0, len(layers) - 1, min(len(layers), MOST_LAYERS)).round().long()
    return [layers[place] for place in places.tolist()]


def _spread(maps: Tensor) -> Tensor:
    centred = maps - maps.mean(dim=(2, 3), keepdim=True)
    # The floor keeps a blank image's spreads from being rounding errors scaled up.
    return functional.normalize((centred.square().mean(dim=(2, 3)) + 1e-6).sqrt(), dim=1)
