"""FedICON's training phase (Tan et al., 2023): supervised contrastive learning."""

import torch
from torch import Tensor

from client_app.context import ClientMethod
from fedwild.methods.fedicon import FedICONOptions
from fedwild.training.contrast import contrastive_loss
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from fedwild.training.views import strong_view
from models.network import Forward


class FedICONClient(ClientMethod[FedICONOptions]):
    """Trains on each image and on a view of it. The head learns from both."""

    def transform(self, batch: Batch) -> Batch:
        if not self.options.weight:
            return batch
        views = strong_view(batch.images, self.options, self.generator)
        return Batch(torch.cat([batch.images, views]), batch.labels.repeat(2))

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if not self.options.weight:
            return None
        loss = contrastive_loss(forward.latents, batch.labels, self.options.temperature)
        return self.options.weight * loss
