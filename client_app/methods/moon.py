"""MOON's model-contrastive loss (Li et al., 2021)."""

import torch
from torch import Tensor
from torch.nn import functional

from client_app.context import ClientMethod
from fedwild.messages.wire import Payload, weights_of
from fedwild.methods.moon import MOONOptions
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from models.network import Forward, Network


class MOONClient(ClientMethod[MOONOptions]):
    """Does nothing in a site's first round, when it has no earlier model."""

    def set_up(self, trainer: Trainer) -> None:
        self._memory = self.context.memory("moon")
        self._rivals: list[Network] = []
        if self.options.weight and (earlier := self._memory.recall()):
            own = self.context.model_spec.loaded(earlier["weights"], trainer.device)
            self._rivals = [self.context.model().eval(), own.eval()]

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if not self._rivals:
            return None
        with torch.no_grad():
            shared, earlier = (model(batch.images).latents for model in self._rivals)
        loss = contrastive_loss(forward.latents, shared, earlier, self.options.temperature)
        return self.options.weight * loss

    def export(self, trainer: Trainer) -> Payload:
        self._memory.keep({"weights": weights_of(trainer.model)})
        return {}


def contrastive_loss(latents: Tensor, near: Tensor, far: Tensor, temperature: float) -> Tensor:
    """Return the cross-entropy of picking `near` over `far` by cosine similarity."""
    lead = functional.cosine_similarity(latents, near) - functional.cosine_similarity(latents, far)
    return functional.softplus(-lead / temperature).mean()
