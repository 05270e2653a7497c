"""FedMTL at a site: measures how a step on one target changes the others' losses."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from client_app.context import ClientMethod
from fedwild.messages.wire import Payload, weighted_by
from fedwild.methods.fedmtl import FedMTLOptions
from fedwild.tasks.maps.task import Dense
from fedwild.training.task import Batch
from models.dense import DenseNetwork


class FedMTLClient(ClientMethod[FedMTLOptions]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"fedmtl.measure": self._measure}

    def _measure(self) -> Payload:
        context, examples = self.context, self.context.examples("train")
        model, task = cast(DenseNetwork, context.model().eval()), cast(Dense, context.task)
        order = torch.randperm(len(examples), generator=context.generator("fedmtl"))
        size = max(context.config.train.batch_size, -(-context.min_images // self.options.batches))
        measured = [
            affinity(
                model, task, task.collate(examples, rows, context.device), self.options.step_size
            )
            for rows in order.split(size)[: self.options.batches]
        ]
        mean = torch.stack(measured).mean(dim=0).cpu()
        return {"affinity": weighted_by(context.request.count, {"gains": mean})}


def affinity(model: DenseNetwork, task: Dense, batch: Batch, step_size: float) -> Tensor:
    """Return, in row i and column j, the share of j's loss that a step on i's removes.

    Only the shared trunk takes the step (Fifty et al., 2021).
    """
    shared = dict(model.trunks[0].named_parameters(prefix="trunks.0"))
    before = task.target_losses(model(batch.images), batch).mean(dim=1)
    gains = []
    for loss in before:
        slopes = torch.autograd.grad(loss, list(shared.values()), retain_graph=True)
        with torch.no_grad():
            pairs = zip(shared.items(), slopes, strict=True)
            ahead = {name: each - step_size * slope for (name, each), slope in pairs}
            forward = torch.func.functional_call(model, ahead, batch.images)
            after = task.target_losses(forward, batch).mean(dim=1)
            gains.append((before - after).double() / before.clamp_min(1e-8))
    return torch.stack(gains)
