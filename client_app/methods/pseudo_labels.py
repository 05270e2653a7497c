"""Trains on the received model's answers, where a site's images have no labels."""

from collections.abc import Iterator

import torch
from torch import Tensor

from client_app.context import ClientMethod, SiteContext
from fedwild.methods.pseudo_labels import PseudoLabelsOptions
from fedwild.training.task import Batch
from fedwild.training.trainer import Stepper, Trainer, clipped_step, epoch_batches


class GuessStepper(Stepper):
    """Its batches index all of the site's images, of which the labelled ones come first."""

    def __init__(self, options: PseudoLabelsOptions, context: SiteContext) -> None:
        self._options, self._teacher = options, context.model().eval()
        self._images = context.site.data.without_labels()
        self._generator = context.generator("pseudo_labels")

    def epoch(self, trainer: Trainer) -> Iterator[Tensor]:
        return epoch_batches(len(self._images), trainer.options, trainer.generator)

    def step(self, trainer: Trainer, indices: Tensor) -> None:
        losses, labelled = [], len(trainer.examples)
        if labelled:  # As many as the batch has, however few of the site's images have labels.
            rows = torch.randperm(labelled, generator=self._generator)[: len(indices)]
            losses.append(trainer.loss(rows))
        unlabelled = indices[indices >= labelled]
        if len(unlabelled) and (guessed := self._guessed(trainer, unlabelled)):
            losses.append(self._options.weight * trainer.objective(guessed))
        if not losses:
            return
        self.optimizer.zero_grad()
        (torch.stack(losses).sum() * trainer.loss_scale).backward()
        clipped_step(self.optimizer, trainer.options)

    @torch.no_grad()
    def _guessed(self, trainer: Trainer, rows: Tensor) -> Batch | None:
        task, teacher = trainer.task, self._teacher
        batch = task.collate(self._images, rows, trainer.device)
        batch = task.guessed(
            task.predict(teacher, teacher(batch.images)), batch, self._options.threshold
        )
        if not len(batch.images):
            return None
        for hooks in trainer.hooks:
            batch = hooks.transform(batch)
        return batch


class PseudoLabelsClient(ClientMethod[PseudoLabelsOptions]):
    """In the first rounds, a site without labels returns the model as it came."""

    def stepper(self) -> Stepper | None:
        context = self.context
        is_early = context.request.round <= self.options.start * context.config.rounds
        if is_early or not context.site.data.count("unlabelled"):
            return None
        return GuessStepper(self.options, context)
