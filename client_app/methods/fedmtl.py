"""FedMTL's client half: measures how a step on one target changes the others' losses."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from client_app.methods import SitePart
from fedwild.methods.fedmtl import Card
from fedwild.payload import Payload, weighted_by
from fedwild.tasks.batch import Batch
from fedwild.tasks.dense import Dense
from models.dense import DenseNetwork


class Part(SitePart[Card]):
    """Answers one step."""

    def steps(self) -> dict[str, Callable[[], Payload]]:
        return {"fedmtl.measure": self._measure}

    def _measure(self) -> Payload:
        visit, examples = self.visit, self.visit.examples("train")
        model, task = cast(DenseNetwork, visit.model().eval()), cast(Dense, visit.task)
        order = torch.randperm(len(examples), generator=visit.generator("fedmtl"))
        size = max(visit.config.train.batch_size, -(-visit.min_images // self.options.batches))
        measured = [
            affinity(
                model, task, task.collate(examples, rows, visit.device), self.options.step_size
            )
            for rows in order.split(size)[: self.options.batches]
        ]
        mean = torch.stack(measured).mean(dim=0).cpu()
        return {"affinity": weighted_by(visit.request.count, {"gains": mean})}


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
