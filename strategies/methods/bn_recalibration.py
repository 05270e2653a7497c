"""Pools BatchNorm statistics for the finished model, whose averaged ones came from other models."""

import torch
from torch import nn

from fedwild.messages.wire import Channel, weighted_by
from fedwild.methods.bn_recalibration import BNRecalibrationOptions
from fedwild.model_spec import ModelSpec
from strategies.contracts import Federation, Query, Stage


class PooledBatchNorm(Stage):
    """Goes layer by layer, since each layer's input depends on the statistics before it."""

    def __init__(self, layers: list[str]) -> None:
        super().__init__()
        self._layers = layers

    def finish(self, federation: Federation, weights: Channel) -> Channel:
        for layer in self._layers:
            zeros = torch.zeros_like(weights[f"{layer}.running_mean"], dtype=torch.float64)
            query = Query(
                "bn_recalibration.measure",
                expect={"layer_moments": weighted_by(1, {"values": zeros, "squares": zeros})},
                send=Query.to_all({"weights": weights}),
                arguments={"layer": layer},
            )
            total = federation.total(query, federation.full_model_members())
            weights = weights | pooled_statistics(layer, total.sums["layer_moments"])
        return weights


def pooled_statistics(layer: str, moments: Channel) -> Channel:
    """Return a layer's running statistics from summed moments, spread between sites included."""
    mean = moments["values"] / moments["count"]
    variance = (moments["squares"] / moments["count"] - mean**2).clamp_min(0)
    return {f"{layer}.running_mean": mean.float(), f"{layer}.running_var": variance.float()}


def stages(options: BNRecalibrationOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    modules = model_spec.skeleton().named_modules()
    return [PooledBatchNorm([name for name, each in modules if isinstance(each, nn.BatchNorm2d)])]
