"""Mixup in the shared latent space, with partners from other sites."""

import torch
from torch import Tensor
from torch.nn import functional

from client_app.context import ClientMethod
from client_app.sharing import fixed_groups, padded_rows
from fedwild.messages.wire import Payload
from fedwild.methods.cross_mixup import ROWS, CrossMixupOptions
from fedwild.training.augmentation import draw_beta
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from models.devices import to_device
from models.network import Forward


class CrossMixupClient(ClientMethod[CrossMixupOptions]):
    """The partners are one round old."""

    def set_up(self, trainer: Trainer) -> None:
        self._answers = trainer.first_answers

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if not (self.options.weight and (peers := self.context.inbox.get("latent_means"))):
            return None
        count, latents = len(batch.labels), forward.latents
        rows = torch.randint(len(peers["counts"]), (count,), generator=self.generator)
        own = to_device(draw_beta(count, self.options.concentration, self.generator), latents)[
            :, None
        ]
        blends = to_device(peers["latents"][rows], latents).lerp(latents, own)
        labels = to_device(peers["labels"][rows], latents).lerp(self._one_hot(batch.labels), own)
        return self.options.weight * functional.cross_entropy(trainer.model.head(blends), labels)

    def export(self, trainer: Trainer) -> Payload:
        latents, targets = self._answers.latents, self._answers.labels
        if not (groups := fixed_groups(self.context, targets, ROWS, self.options.min_images)):
            return {}
        means = [latents[group].mean(dim=0) for group in groups]
        labels = [self._one_hot(targets[group]).mean(dim=0) for group in groups]
        return {"latent_means": padded_rows(groups, ROWS, latents=means, labels=labels)}

    def _one_hot(self, targets: Tensor) -> Tensor:
        return functional.one_hot(targets, self.context.model_spec.classes).float()
