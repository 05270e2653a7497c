"""The coordinate-wise median (Yin et al., 2018)."""

import torch
from torch import Tensor

from fedwild.methods.median import MedianOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Stage
from strategies.ranking import TrimByRank


class Median(TrimByRank):
    """Keeps the middle value, or the middle two. A site's declared size has no say."""

    def dropped(self, counts: Tensor) -> Tensor:
        return (counts - 1) // 2

    def weights(self, shares: Tensor) -> Tensor:
        return torch.ones_like(shares)


def stages(options: MedianOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [Median()]
