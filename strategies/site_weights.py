"""Weights that a method keeps for each site, and moves from round to round."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedwild.messages.protocol import Participant
from fedwild.methods import WeighingOptions
from strategies.aggregation import Weigh

# So that a round in which only sites without weight answer still has a mean.
MIN_WEIGHT = 1e-9


class SiteWeights(Weigh):
    """The weights start equal. Those of absent sites stay as they are."""

    def __init__(self, options: WeighingOptions) -> None:
        super().__init__()
        self._size_share = options.size_share

    def shares(self, sites: Sequence[Participant]) -> dict[str, float]:
        by_size, mix = super().shares(sites), self._size_share
        return {
            site.name: (1 - mix) * weight + mix * by_size[site.name]
            for site, weight in zip(sites, self.among(sites).tolist(), strict=True)
        }

    def among(self, sites: Sequence[Participant]) -> Tensor:
        """Return these sites' weights, scaled to sum to 1."""
        weights = self._stored(sites).clamp_min(MIN_WEIGHT)
        return weights / weights.sum()

    def redivide(self, sites: Sequence[Participant], shares: Tensor) -> None:
        """Divide anew, in these proportions, the weight that the sites have together."""
        weights = shares / shares.sum() * self._stored(sites).sum()
        names = [site.name for site in sites]
        self.state.setdefault("weights", {}).update(
            zip(names, map(torch.clone, weights), strict=True)
        )

    def _stored(self, sites: Sequence[Participant]) -> Tensor:
        """The stored weights average 1, so a site that is new starts level with the rest."""
        stored = self.state.get("weights", {})
        return torch.tensor(
            [float(stored.get(site.name, 1)) for site in sites], dtype=torch.float64
        )
