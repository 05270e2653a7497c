"""IRMv1 (Arjovsky et al., 2019)."""

import torch
from torch import Tensor
from torch.nn import functional

from client_app.context import ClientMethod
from fedwild.methods.irm import IRMOptions
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from models.network import Forward


class IRMClient(ClientMethod[IRMOptions]):
    """Multiplies the slopes of two half-batches, which estimates the squared slope unbiasedly."""

    def set_up(self, trainer: Trainer) -> None:
        self._weight = self.options.weight_in(
            self.context.request.round, self.context.config.rounds
        )
        trainer.loss_scale /= max(self._weight, 1)

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if not self._weight or len(batch.labels) < 2:
            return None
        first, second = (
            scale_slope(forward.outputs[half::2], batch.labels[half::2]) for half in (0, 1)
        )
        return self._weight * first * second


def scale_slope(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean loss's derivative for a factor on the outputs, at 1."""
    factor = logits.new_ones((), requires_grad=True)
    loss = functional.cross_entropy(logits * factor, labels)
    return torch.autograd.grad(loss, factor, create_graph=True)[0]
