"""SemiFL at a site (Diao et al., 2022): the fix and mix losses, on the round's guesses."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from client_app.context import ClientMethod
from fedwild.data.domain import Selected
from fedwild.methods.semifl import SemiFLOptions
from fedwild.training.augmentation import draw_beta
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from fedwild.training.views import strong_view, weak_view
from models.network import Forward

MIX_CONCENTRATION = 0.75


class SemiFLClient(ClientMethod[SemiFLOptions]):
    """Only the model that the server has just tuned gives labels. With few sure ones, it stays."""

    def set_up(self, trainer: Trainer) -> None:
        confidence, guesses = trainer.first_answers.logits.softmax(dim=1).max(dim=1)
        sure = self.context.enough(np.flatnonzero(confidence >= self.options.threshold))
        images = trainer.examples
        self._everything = Selected(images, np.arange(len(images)), guesses.numpy())
        trainer.examples = Selected(images, sure, guesses.numpy()[sure])

    def transform(self, batch: Batch) -> Batch:
        self._plain = batch
        return batch._replace(images=strong_view(batch.images, self.options, self.generator))

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if not self.options.mix_weight:
            return None
        sure, generator = self._plain, self.generator
        rows = torch.randint(len(self._everything), (len(sure.labels),), generator=generator)
        others = trainer.task.collate(self._everything, rows, trainer.device)
        share = float(draw_beta(1, MIX_CONCENTRATION, generator))
        blend = weak_view(others.images.lerp(sure.images, share), self.options, generator)
        logits = trainer.model(blend).outputs
        own, other = (functional.cross_entropy(logits, each.labels) for each in (sure, others))
        return self.options.mix_weight * other.lerp(own, share)
