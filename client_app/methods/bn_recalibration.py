"""Measures what one BatchNorm layer of the frozen model receives."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn

from client_app.context import ClientMethod
from fedwild.messages.wire import Channel, Payload, add_into, weighted_by
from fedwild.methods.bn_recalibration import BNRecalibrationOptions
from fedwild.training.task import batches


class LayerReached(Exception):
    """Ends a forward pass whose remaining layers are not needed."""


class BNRecalibrationClient(ClientMethod[BNRecalibrationOptions]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"bn_recalibration.measure": self._measure}

    @torch.no_grad()
    def _measure(self) -> Payload:
        context, model = self.context, self.context.model().eval()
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

        model.get_submodule(str(context.request.arguments["layer"])).register_forward_pre_hook(
            record
        )
        for batch in batches(context.task, context.examples("train"), context.device):
            with suppress(LayerReached):
                model(batch.images)
        return {"layer_moments": moments}
