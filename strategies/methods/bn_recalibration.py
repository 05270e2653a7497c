"""Pools BatchNorm statistics for the finished model, whose averaged ones came from other models."""

from collections.abc import Sequence

import torch
from torch import nn

from fedwild.config.schema import Trait
from fedwild.documents import Notes
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import Channel, add_into, scalars, weighted_by
from fedwild.methods.bn_recalibration import BNRecalibrationOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Federation, Query, RoundResult, Stage


class PooledBatchNorm(Stage):
    """Goes layer by layer, since each layer's input depends on the statistics before it."""

    def __init__(self, layers: list[str]) -> None:
        super().__init__()
        self._layers = layers

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        self.state["shares"] = self.state.get("shares", {}) | scalars(**result.shares)
        return {}

    def finish(self, federation: Federation, weights: Channel) -> Channel:
        shares = self.state.get("shares", {})
        for layer in self._layers:
            zeros = torch.zeros_like(weights[f"{layer}.running_mean"], dtype=torch.float64)
            query = Query(
                "bn_recalibration.measure",
                expect={"layer_moments": weighted_by(1, {"values": zeros, "squares": zeros})},
                send=Query.to_all({"weights": weights}),
                arguments={"layer": layer},
            )
            weights = weights | pooled_statistics(layer, _moments(federation, query, shares))
        return weights


def _moments(federation: Federation, query: Query, shares: Channel) -> Channel:
    """Sites count as they did in training. Under secure sums, they can only count by size."""
    config, sites = federation.config, federation.full_model_members()
    is_weighed = config.providers(Trait.WEIGHS_SITES) and all(s.name in shares for s in sites)
    if config.providers(Trait.MASKS_SUMS) or not is_weighed:
        return federation.total(query, sites).sums["layer_moments"]
    replies, total = federation.total_by(query, sites, {s.name: s.name for s in sites}), Channel()
    for site in (each for each in sites if each.name in replies):
        own = replies[site.name]["layer_moments"]
        scale = shares[site.name] / own["count"].clamp_min(1)
        add_into(total, {name: each * scale for name, each in own.items()})
    return total


def pooled_statistics(layer: str, moments: Channel) -> Channel:
    """Return a layer's running statistics from summed moments, spread between sites included."""
    mean = moments["values"] / moments["count"]
    variance = (moments["squares"] / moments["count"] - mean**2).clamp_min(0)
    return {f"{layer}.running_mean": mean.float(), f"{layer}.running_var": variance.float()}


def stages(options: BNRecalibrationOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    modules = model_spec.skeleton().named_modules()
    return [PooledBatchNorm([name for name, each in modules if isinstance(each, nn.BatchNorm2d)])]
