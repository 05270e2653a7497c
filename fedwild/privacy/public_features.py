"""Features of single images that no site's data has shaped, as a DP sensitivity requires."""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from fedwild.errors import Refusal
from fedwild.privacy.descriptor import FEATURES
from fedwild.seeding import generator_for

# Rough middles and half-ranges of the measures over images in general, to put them near norm 1.
CENTRES = (0.4, 0.2, 0.1, 0.0, 0.0, 0.05, 0.0, 0.3)
SPANS = (0.8, 0.4, 0.5, 0.6, 0.6, 0.15, 0.8, 1.0)


def feature_function(encoder: str | None, device: torch.device) -> Callable[[Tensor], Tensor]:
    """Return the map from a batch of images to their `FEATURES` features, on the CPU."""
    if encoder is None:
        return lambda images: pixel_features(images).cpu()
    return _public_encoder(encoder.removeprefix("timm/"), device)


def pixel_features(images: Tensor) -> Tensor:
    """Measure what scanners and cameras change: light, contrast, colour, sharpness, background."""
    red, green, blue = images[:, :3].unbind(dim=1)
    grey = images.mean(dim=1)
    margin = grey.shape[1] // 4
    maps = (
        grey,
        (grey - grey.mean(dim=(1, 2), keepdim=True)).abs(),
        images.amax(dim=1) - images.amin(dim=1),
        red - green,
        blue - (red + green) / 2,
        (grey.diff(dim=1)[:, :, 1:].abs() + grey.diff(dim=2)[:, 1:].abs()) / 2,
        grey[:, margin:-margin, margin:-margin] - grey.mean(dim=(1, 2), keepdim=True),
        ((grey < 0.05) | (grey > 0.95)).float(),
    )
    measures = torch.stack([each.mean(dim=(1, 2)) for each in maps], dim=1)
    return (measures - measures.new_tensor(CENTRES)) / measures.new_tensor(SPANS)


@lru_cache(maxsize=1)
def _public_encoder(name: str, device: torch.device) -> Callable[[Tensor], Tensor]:
    import timm

    try:
        model = timm.create_model(name, pretrained=True, num_classes=0).eval().to(device)
    except (RuntimeError, OSError) as error:
        raise Refusal(
            f"The encoder '{name}' could not be loaded. Check its name with timm.list_models(), "
            "and that the site has it cached or can download it."
        ) from error
    settings = timm.data.resolve_model_data_config(model)
    mean, std = (torch.tensor(settings[key]).view(3, 1, 1).to(device) for key in ("mean", "std"))

    @torch.no_grad()
    def encode(images: Tensor) -> Tensor:
        resized = functional.interpolate(images[:, :3], settings["input_size"][1:], mode="bilinear")
        return _project(functional.normalize(model((resized - mean) / std), dim=1).cpu())

    return encode


def _project(embeddings: Tensor) -> Tensor:
    """Keep distances, roughly, in few dimensions, since every dimension gets its own noise."""
    shared = generator_for(0, "descriptor projection")
    return embeddings @ torch.randn(embeddings.shape[1], FEATURES, generator=shared) / FEATURES**0.5
