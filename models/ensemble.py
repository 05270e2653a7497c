"""Several finished models that answer as one (Lakshminarayanan et al., 2017)."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.network import Forward, Network


class Ensemble(Network):
    """Its latents are its members' side by side, and its probabilities their mean."""

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self._networks = list(members)
        self.latent_size = sum(member.latent_size for member in members)
        self.classes = members[0].classes

    def forward(self, images: Tensor) -> Forward:
        answers = [member(images) for member in self.members]
        return Forward(
            latents=torch.cat([each.latents for each in answers], dim=1),
            outputs=pooled_logits(torch.stack([each.outputs for each in answers])),
            features=torch.cat([each.features for each in answers], dim=1),
        )

    def draws(self, latents: Tensor) -> Tensor:
        width = latents.shape[1] // len(self._networks)
        parts = zip(self._networks, latents.split(width, dim=1), strict=True)
        return torch.cat([member.draws(own) for member, own in parts])

    def traced_outputs(self, images: Tensor) -> list[Tensor]:
        return [each for member in self._networks for each in member.traced_outputs(images)]

    def fixed_width_layers(self) -> list[nn.Module]:
        return [layer for member in self._networks for layer in member.fixed_width_layers()]


def pooled_logits(logits: Tensor) -> Tensor:
    """Return logits with the members' mean probabilities, and their mean energy."""
    totals = logits.logsumexp(dim=2, keepdim=True)
    return (logits - totals).logsumexp(dim=0) - math.log(logits.shape[0]) + totals.mean(dim=0)
