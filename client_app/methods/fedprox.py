"""FedProx's proximal term (Li et al., 2020)."""

import torch
from torch import Tensor

from client_app.context import ClientMethod
from fedwild.methods.fedprox import FedProxOptions
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from models.network import Forward
from models.pruning import slice_weights


class FedProxClient(ClientMethod[FedProxOptions]):
    """A pruned model is held to the same channels of the global one."""

    def attach(self, trainer: Trainer) -> None:
        anchor = self.context.weights
        if trainer.kept:
            anchor = slice_weights(self.context.model_spec.plan(), anchor, trainer.kept)
        self._pairs = [
            (each, anchor[name].to(trainer.device))
            for name, each in trainer.model.named_parameters()
        ]

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if not self.options.mu:
            return None
        squares = [(own - shared).square().sum() for own, shared in self._pairs]
        return self.options.mu / 2 * torch.stack(squares).sum()
