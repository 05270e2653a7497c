"""A frozen encoder's maps, computed once for each view of an image and kept on disk."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from fedwild import cache_folder
from fedwild.config.sections import ModelOptions
from fedwild.storage import private_folder, write_atomically
from models.encoders import PatchBackbone

LEVELS = 16 * 255
"""Pixels are rounded to so many, so that a view is known again despite a warp's own rounding."""


class PatchMaps:
    """A `PatchMemory`. The folder is CACHE/features/NAME, and is for one encoder."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._root = folder, folder.parent.parent

    def __call__(self, images: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        cache_folder.use(self._root, self._folder)
        levels = (images.detach() * LEVELS).round()
        maps = [self._map_of(each, encode) for each in levels]
        return torch.stack(maps).to(images).movedim(-1, 1)

    def _map_of(self, levels: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        key = hashlib.sha256(levels.short().movedim(0, -1).cpu().numpy().tobytes()).hexdigest()
        path = self._folder / f"{key[:32]}.safetensors"
        with suppress(OSError, SafetensorError, KeyError):  # A damaged one is as good as none.
            return load_file(path)["map"]
        # Singly, so that no image's rounding depends on its batch.
        own = encode(levels[None] / LEVELS)[0].movedim(0, -1).half().contiguous().cpu()
        with private_folder(self._folder):
            write_atomically(path, content := save({"map": own}))
        cache_folder.note_growth(self._root, len(content))
        return own


def remember_maps(model: nn.Module, options: ModelOptions, cache: Path) -> None:
    """Have the model's frozen encoder look at no image twice."""
    encoder = options.frozen_encoder
    assert encoder is not None
    name = f"maps {encoder.digest} {encoder.image_size} {encoder.mean} {encoder.std}"
    memory = PatchMaps(cache / "features" / hashlib.sha256(name.encode()).hexdigest()[:16])
    for backbone in (each for each in model.modules() if isinstance(each, PatchBackbone)):
        backbone.memory = memory
