"""Pretrained timm encoders as backbones, fine-tuned or frozen."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from models.network import Backbone, BackboneShape

LayerSizes = Mapping[str, tuple[int, int]]
"""The inputs and outputs of an encoder's layers, by path."""
STRIPES, EARLY_MAPS = 8, 3
"""Early layers keep the colour and texture by which people differ, and later ones discard."""


class Encoder(nn.Module):
    """Maps images in [-1, 1] to one feature vector each."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        architecture: str,
        arguments: Mapping[str, float],
        image_size: int,
        mean: Sequence[float] = (0, 0, 0),
        std: Sequence[float] = (1, 1, 1),
        joins_patches: bool = False,
        in_stripes: bool = False,
    ) -> None:
        import timm

        super().__init__()
        self._joins_patches, self._in_stripes = joins_patches, in_stripes
        sized = {"img_size": image_size} if _has_fixed_size(architecture) else {}
        settings: dict[str, Any] = {**arguments, **sized, "num_classes": 0}
        self.network = timm.create_model(architecture, **settings)
        with torch.device("cpu"):
            if _has_lost_tables(self.network):
                self.network = timm.create_model(architecture, **settings)
            self.register_buffer("mean", torch.tensor(mean).float().view(3, 1, 1), persistent=False)
            self.register_buffer("std", torch.tensor(std).float().view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[1] > 3:
            return torch.stack([self(each) for each in _in_threes(images)]).mean(dim=0)
        if self._in_stripes:
            return torch.cat([_stripes(each) for each in self.maps(images)[:EARLY_MAPS]], dim=1)
        network: Any = self.network
        if self._joins_patches and getattr(network, "num_prefix_tokens", 0) > 0:
            tokens = network.forward_features(self._standardised(images))
            patches = tokens[:, network.num_prefix_tokens :].mean(dim=1)
            return torch.cat([network.forward_head(tokens), patches], dim=1)
        features: Tensor = network(self._standardised(images))
        return features

    def maps(self, images: Tensor) -> list[Tensor]:
        """Return the last feature map of each size, the finest first."""
        if images.shape[1] > 3:
            levels = zip(*map(self.maps, _in_threes(images)), strict=True)
            return [torch.stack(each).mean(dim=0) for each in levels]
        stages = self.network.forward_intermediates(  # type: ignore[operator]
            self._standardised(images), norm=True, intermediates_only=True
        )
        return list({tuple(each.shape[2:]): each for each in stages}.values())

    def patches(self, images: Tensor) -> Tensor:
        """Return a map from halfway and the last one, joined. The first knows more of texture."""
        if images.shape[1] > 3:
            return torch.stack([self.patches(each) for each in _in_threes(images)]).mean(dim=0)
        stages = self.network.forward_intermediates(  # type: ignore[operator]
            self._standardised(images), norm=True, intermediates_only=True
        )
        is_flat = stages[0].shape == stages[-1].shape
        middle = stages[(len(stages) - 1) // 2] if is_flat else self._before_last(stages)
        last = functional.interpolate(stages[-1], middle.shape[2:], mode="nearest")
        # One scale for all encoders, so that one learning rate suits them.
        scaled = (functional.layer_norm(e.movedim(1, -1), [e.shape[1]]) for e in (middle, last))
        return torch.cat([*scaled], dim=-1).movedim(-1, 1)

    @staticmethod
    def _before_last(stages: Sequence[Tensor]) -> Tensor:
        return next((e for e in reversed(stages) if e.shape[2:] != stages[-1].shape[2:]), stages[0])

    def _standardised(self, images: Tensor) -> Tensor:
        return ((images + 1) / 2 - self.mean.to(images.device)) / self.std.to(images.device)


def _stripes(maps: Tensor) -> Tensor:
    """Return each channel's mean in each horizontal stripe. Roots keep a few from dominating."""
    rows = functional.interpolate(maps.mean(dim=3), scale_factor=STRIPES, mode="nearest")
    means = rows.unflatten(2, (STRIPES, -1)).mean(dim=3).flatten(1)
    return functional.normalize(means * (means.abs() + 1e-4).rsqrt())


def _has_lost_tables(network: nn.Module) -> bool:
    """Say whether a network on `meta` has computed tensors which its weights would not restore."""
    weights = set(map(id, network.state_dict(keep_vars=True).values()))
    others = (each for layer in network.modules() for each in vars(layer).values())
    tensors = (each for each in (*network.buffers(), *others) if isinstance(each, Tensor))
    return any(each.is_meta and id(each) not in weights for each in tensors)


def _in_threes(images: Tensor) -> list[Tensor]:
    """Return all bands as images that an RGB encoder takes. The last two may overlap."""
    last = images.shape[1] - 3
    return [images.narrow(1, min(first, last), 3) for first in range(0, last + 3, 3)]


def _subsampled(stride: tuple[int, ...], layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return functional.avg_pool2d(inputs[0], 1, stride)


class TunedBackbone(Backbone):
    """An encoder whose weights are trained, sent and averaged like any others."""

    def __init__(self, encoder: Encoder, out_channels: int) -> None:
        super().__init__(out_channels=out_channels)
        self.encoder = encoder
        for layer in (each for each in encoder.modules() if isinstance(each, nn.Conv2d)):
            # oneDNN's strided 1 x 1 backward pass corrupts memory at the widths that pruning gives.
            if layer.kernel_size == (1, 1) and layer.stride != (1, 1) and layer.padding == (0, 0):
                layer.register_forward_pre_hook(partial(_subsampled, layer.stride))
                layer.stride = (1, 1)

    def features(self, inputs: Tensor) -> Tensor:
        with self.precision(inputs):
            features: Tensor = self.encoder(inputs * 2 - 1)
        return features.float()

    def maps(self, inputs: Tensor) -> list[Tensor]:
        with self.precision(inputs):
            return [each.float() for each in self.encoder.maps(inputs * 2 - 1)]

    def pretrained_parameters(self) -> list[nn.Parameter]:
        return list(self.parameters())


class FrozenBackbone(Backbone):
    """An encoder that is not among the model's weights, and is loaded only to see pixels."""

    def __init__(
        self,
        encoder: Callable[[], Encoder],
        linear_layers: Callable[[], LayerSizes],
        out_channels: int,
    ) -> None:
        super().__init__(out_channels=out_channels)
        self.encoder, self.linear_layers = encoder, linear_layers

    def features(self, inputs: Tensor) -> Tensor:
        """Return the features of images. Vectors are features that were computed earlier."""
        if inputs.ndim == 2:
            return inputs
        with torch.set_grad_enabled(inputs.requires_grad):  # Only a heatmap needs gradients.
            features = self.loaded_encoder(inputs.device)(inputs * 2 - 1)
        # One scale for all encoders, so that one learning rate suits them.
        return functional.layer_norm(features, [self.out_channels])

    def maps(self, inputs: Tensor) -> list[Tensor]:
        return [self.features(inputs)[:, :, None, None]]

    def levels(self, shape: BackboneShape) -> list[tuple[int, int]]:
        return [(self.out_channels, 1)]

    def loaded_encoder(self, device: torch.device) -> nn.Module:
        """Return the encoder, which is read on first use."""
        return getattr(self, "embedded", None) or self.encoder().to(device).eval()

    def embed(self) -> None:
        """Make the encoder a part of the model, as tracing for export needs."""
        self.embedded = self.encoder().cpu()  # It is shared, and may have been on a GPU.


PatchMemory = Callable[[Tensor, Callable[[Tensor], Tensor]], Tensor]
"""Is given images and what encodes them, and returns their maps, which it may know already."""


class PatchBackbone(FrozenBackbone):
    """A frozen encoder that gives a vector for each patch of an image."""

    memory: PatchMemory | None = None

    def maps(self, inputs: Tensor) -> list[Tensor]:
        return [self.memory(inputs, self._encode) if self.memory else self._encode(inputs)]

    @torch.no_grad()
    def _encode(self, inputs: Tensor) -> Tensor:
        if inputs.is_meta:  # Only the memory of what is trained is being measured.
            return inputs.new_empty(len(inputs), self.out_channels, *inputs[0, 0, ::14, ::14].shape)
        return cast(Encoder, self.loaded_encoder(inputs.device)).patches(inputs * 2 - 1)


def _has_fixed_size(architecture: str) -> bool:
    import timm

    settings = timm.get_pretrained_cfg(architecture)
    return bool(settings and settings.fixed_input_size)
