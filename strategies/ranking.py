"""Aggregation by rank, for each entry among the sites that trained it."""

from typing import cast

import torch
from torch import Tensor

from fedwild.messages.updates import Update, UpdateSum
from fedwild.messages.wire import Channel
from strategies.aggregation import Reduce


class KeptUpdates(UpdateSum):
    """Holds the updates themselves."""

    def __init__(self, base: Channel) -> None:
        super().__init__(base)
        self.updates: list[Update] = []
        self.weights: list[float] = []

    def add(self, update: Update, weight: float) -> None:
        self.weight += weight
        self.updates.append(update)
        self.weights.append(weight)

    def stacked(self, name: str) -> Tensor:
        """Return every site's change to a tensor, with NaN where the site pruned it."""
        stack = torch.full((len(self.updates), *self.changes[name].shape), torch.nan).double()
        for row, update in zip(stack, self.updates, strict=True):
            row[update.regions.get(name, (...,))] = update.changes[name].double()
        return stack


class TrimByRank(Reduce):
    """Averages what is left after dropping as many changes at the top as at the bottom."""

    def start(self, base: Channel) -> UpdateSum:
        return KeptUpdates(base)

    def change(self, updates: UpdateSum) -> Channel:
        kept = cast(KeptUpdates, updates)
        weights = self.weights(torch.tensor(kept.weights, dtype=torch.float64))
        return {name: self._trimmed_mean(kept.stacked(name), weights) for name in kept.changes}

    def dropped(self, counts: Tensor) -> Tensor:
        """Return how many of so many values to drop at each end."""
        raise NotImplementedError

    def weights(self, shares: Tensor) -> Tensor:
        """Return each site's weight in the mean of what is left."""
        return shares

    def _trimmed_mean(self, changes: Tensor, weights: Tensor) -> Tensor:
        # NaN sorts last.
        ranked, sites = changes.movedim(0, -1).sort(dim=-1, stable=True)
        counts = ranked.isfinite().sum(dim=-1, keepdim=True)
        ranks, dropped = torch.arange(len(weights)), self.dropped(counts).clamp_min(0)
        used = weights[sites] * ((ranks >= dropped) & (ranks < counts - dropped))
        return (used * ranked.nan_to_num()).sum(dim=-1) / used.sum(dim=-1).clamp_min(1e-300)
