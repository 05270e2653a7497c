"""Heads that take the place of a classifier's linear one."""

import torch
from torch import Tensor, nn

from models.devices import to_device


class DropoutHead(nn.Module):
    """Draws use fixed masks, so an image's prediction depends on nothing but the image."""

    masks: Tensor

    def __init__(self, head: nn.Module, latent_size: int, rate: float, passes: int) -> None:
        super().__init__()
        self.head, self.rate = head, rate
        self.generator: torch.Generator | None = None
        """Where training's masks come from. Unset: PyTorch's global generator."""
        fixed = self._masks((passes, latent_size), torch.Generator().manual_seed(0))
        self.register_buffer("masks", fixed, persistent=False)

    def forward(self, latents: Tensor) -> Tensor:
        if self.training:
            latents = latents * to_device(
                self._masks(latents.shape, self.generator), latents.device
            )
        outputs: Tensor = self.head(latents)
        return outputs

    def draws(self, latents: Tensor) -> Tensor:
        """Return the outputs under each mask, shaped (passes, images, classes)."""
        outputs: Tensor = self.head((latents[:, None] * self.masks).flatten(0, 1))
        return outputs.reshape(latents.shape[0], len(self.masks), outputs.shape[1]).transpose(0, 1)

    def _masks(self, shape: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
        return (torch.rand(shape, generator=generator, device="cpu") >= self.rate) / (1 - self.rate)


ABSENT_LOGIT = -1e4


class PrototypeHead(nn.Module):
    """The centres are set from outside. One that cannot be is learnt, like any weight."""

    known: Tensor
    """Stored models rule classes out by it."""

    def __init__(self, latent_size: int, classes: int) -> None:
        super().__init__()
        self.centres = nn.Parameter(torch.randn(classes, latent_size))
        self.register_buffer("known", torch.ones(classes, dtype=torch.int64))

    def forward(self, latents: Tensor) -> Tensor:
        lengths = latents.square().sum(dim=1, keepdim=True) + self.centres.square().sum(dim=1)
        logits = (2 * latents @ self.centres.T - lengths) / latents.shape[1] ** 0.5
        masked: Tensor = logits.masked_fill(self.known == 0, ABSENT_LOGIT)
        return masked
