"""A head in which the nearer a class's centre, the higher its logit."""

import torch
from torch import Tensor, nn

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
