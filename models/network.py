"""What every model is made of: a backbone, and a network around it that gives latents."""

from collections import OrderedDict
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class BackboneShape:
    """What a backbone is built to."""

    width: float = 1.0
    norm: Literal["batch", "group"] = "batch"
    image_size: int = 32
    inputs: int = 3
    """The channels of an image."""

    def channels(self, nominal: int) -> int:
        """Scale a layer's published channel count by the width factor."""
        return max(2, round(nominal * self.width))

    def norm_layer(self, channels: int) -> nn.Module:
        """Return the normalisation for a layer of this many channels."""
        # One group, because any subset of its channels is then a valid layer too.
        return nn.BatchNorm2d(channels) if self.norm == "batch" else nn.GroupNorm(1, channels)


class Backbone(nn.Sequential):
    """Maps images to a feature map with `out_channels` channels."""

    mixed_precision = False
    """It computes in bfloat16 while it trains. What it gives is float32 all the same."""
    channel_step = 1
    """Its widths that are multiples of this stay so when it is pruned."""

    def __init__(self, *layers: nn.Module, out_channels: int) -> None:
        super().__init__(*layers)
        self.out_channels = out_channels

    def features(self, inputs: Tensor) -> Tensor:
        """Return a vector for each image in [0, 1]: its feature map's average."""
        with self.precision(inputs):
            maps: Tensor = self(inputs * 2 - 1).to(inputs.dtype)
        return maps.mean(dim=(2, 3)) if maps.ndim == 4 else maps

    def maps(self, inputs: Tensor) -> list[Tensor]:
        """Return the last feature map of each size for images in [0, 1], the finest first."""
        maps: dict[tuple[int, ...], Tensor] = {}
        values = inputs * 2 - 1
        for layer in self:
            with self.precision(inputs):
                values = layer(values)
            if values.ndim == 4:
                maps[tuple(values.shape[2:])] = values
        found = maps.values() if values.ndim == 4 else [values[:, :, None, None]]
        return [each.to(inputs.dtype) for each in found]

    def precision(self, inputs: Tensor) -> AbstractContextManager[object]:
        """Return the context in which its layers run."""
        is_mixed = self.mixed_precision and self.training
        return torch.autocast(inputs.device.type, torch.bfloat16) if is_mixed else nullcontext()

    def levels(self, shape: BackboneShape) -> list[tuple[int, int]]:
        """Return the channels and the side of each of the `maps`."""
        device, was_training = next(self.parameters()).device, self.training
        size = (1, shape.inputs, shape.image_size, shape.image_size)
        with torch.no_grad():
            maps = self.eval().maps(torch.zeros(size, device=device))
        self.train(was_training)
        return [(each.shape[1], each.shape[2]) for each in maps]

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that did not start at random."""
        return []


Module = TypeVar("Module", bound=nn.Module)
PLAIN_CONTAINERS = {OrderedDict, dict, list, set}


def twin_of(model: Module) -> Module:
    """Return new modules that share the model's tensors, and all else that is no container."""
    twin: Module = _copied(model, {})
    return twin


def _copied(value: Any, twins: dict[int, nn.Module]) -> Any:
    if isinstance(value, dict):
        return type(value)((key, _copied(each, twins)) for key, each in value.items())
    if type(value) in (list, set):
        return type(value)(_copied(each, twins) for each in value)
    if not isinstance(value, nn.Module):
        return value
    if id(value) not in twins:
        twins[id(value)] = object.__new__(type(value))
        own = vars(twins[id(value)])
        own.update(vars(value))
        # Most of a module's attributes are empty tables of hooks.
        for name, each in vars(value).items():
            if type(each) in PLAIN_CONTAINERS and not each:
                own[name] = each.copy()
            elif isinstance(each, (dict, list, set, nn.Module)):
                own[name] = _copied(each, twins)
    return twins[id(value)]


RULED_OUT = -1e4
"""A logit that gives its class no probability, and keeps every loss finite."""


class Forward(NamedTuple):
    """A model's answer for each image."""

    latents: Tensor
    outputs: Tensor
    """What the task scores, such as logits."""
    features: Tensor
    """What the neck was given. Its width changes with pruning."""


class Parts(NamedTuple):
    """What a task builds its model from."""

    backbone: Backbone
    shape: BackboneShape
    neck: int | None
    tile: int | None = None
    """The side of the windows in which larger images are answered."""


class Network(nn.Module):
    """A model from images in [0, 1] to a `Forward`."""

    latent_size: int
    classes: int = 0
    """How many logits it gives for an image. Only classifiers have them, and a `head`."""
    backbone: Backbone
    head: nn.Module
    """Maps latents to outputs."""
    branches: nn.ModuleDict
    """Layers on the features that methods train beside the neck. Prediction ignores them."""

    def draws(self, latents: Tensor) -> Tensor:
        """Return each member's or stochastic pass's logits, stacked. Most models have one."""
        return latents[None, :, :0]

    def logits(self, forward: Forward) -> Tensor:
        """Return each image's logits, of which only classifiers have any."""
        return forward.outputs if self.classes else forward.latents[:, :0]

    def pretrained_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that did not start at random."""
        backbones = [each for each in self.modules() if isinstance(each, Backbone)]
        return [each for backbone in backbones for each in backbone.pretrained_parameters()]

    def traced_outputs(self, images: Tensor) -> list[Tensor]:
        """Return tensors that, together, depend on every layer."""
        raise NotImplementedError

    def fixed_width_layers(self) -> list[nn.Module]:
        """Return the layers whose outputs pruning must leave whole."""
        raise NotImplementedError


class Classifier(Network):
    """Backbone, average pooling, an optional linear neck, and a linear head.

    The neck's outputs are never pruned, so sites of every width share one latent space.
    """

    def __init__(self, backbone: Backbone, classes: int, neck: int | None) -> None:
        super().__init__()
        self.latent_size = neck or backbone.out_channels
        self.classes = classes
        self.backbone = backbone
        self.neck = nn.Linear(backbone.out_channels, neck) if neck else nn.Identity()
        self.head = nn.Linear(self.latent_size, classes)
        self.branches = nn.ModuleDict()

    def forward(self, images: Tensor) -> Forward:
        features = self.backbone.features(images)
        latents = self.neck(features)
        return Forward(latents, self.head(latents), features)

    def draws(self, latents: Tensor) -> Tensor:
        several = getattr(self.head, "draws", None)
        logits: Tensor = several(latents) if several else self.head(latents)[None]
        return logits

    def traced_outputs(self, images: Tensor) -> list[Tensor]:
        forward = self(images)
        return [forward.outputs, *(branch(forward.features) for branch in self.branches.values())]

    def fixed_width_layers(self) -> list[nn.Module]:
        layers = [self.neck, *self.head.modules(), *self.branches.values()]
        return [layer for layer in layers if isinstance(layer, nn.Linear)]
