"""Measures what one BatchNorm layer of the frozen model receives."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn

from client_app.methods import SitePart
from fedwild.methods.bn_recalibration import Card
from fedwild.payload import Channel, Payload, add_into, weighted_by
from fedwild.training.inference import batches


class LayerReached(Exception):
    """Ends a forward pass whose remaining layers are not needed."""


class Part(SitePart[Card]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"bn_recalibration.measure": self._measure}

    @torch.no_grad()
    def _measure(self) -> Payload:
        visit, model = self.visit, self.visit.model().eval()
        moments: Channel = {}

        def record(layer: nn.Module, inputs: tuple[Tensor]) -> None:
            values = inputs[0].double()
            means = {
                "values": values.mean(dim=(0, 2, 3)),
                "squares": (values**2).mean(dim=(0, 2, 3)),
            }
            add_into(
                moments, weighted_by(len(values), {k: each.cpu() for k, each in means.items()})
            )
            raise LayerReached

        model.get_submodule(str(visit.request.arguments["layer"])).register_forward_pre_hook(record)
        for batch in batches(visit.task, visit.examples("train"), visit.device):
            with suppress(LayerReached):
                model(batch.images)
        return {"layer_moments": moments}
