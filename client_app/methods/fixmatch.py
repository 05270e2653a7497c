"""FixMatch (Sohn et al., 2020) as the trainer's step."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from client_app.context import ClientMethod
from fedwild.data.contract import Examples
from fedwild.methods.fixmatch import FixMatchOptions
from fedwild.training.task import Batch
from fedwild.training.trainer import Stepper, Trainer, clipped_step, epoch_batches
from fedwild.training.views import strong_view, weak_view
from models.network import Forward


class MatchStepper(Stepper):
    """Its batches index all of the site's images. Other methods act on the labelled ones."""

    def __init__(
        self, options: FixMatchOptions, images: Examples, generator: torch.Generator
    ) -> None:
        self._options, self._images, self._generator = options, images, generator

    def epoch(self, trainer: Trainer) -> Iterator[Tensor]:
        return epoch_batches(len(self._images), trainer.options, trainer.generator)

    def step(self, trainer: Trainer, indices: Tensor) -> None:
        options, generator = self._options, self._generator
        labelled = self._labelled(trainer, -(-len(indices) // options.ratio))
        views = [labelled.images]
        if options.weight:
            images = trainer.task.collate(self._images, indices, trainer.device).images
            with torch.no_grad():
                guesses = trainer.model(weak_view(images, options, generator)).outputs
            views.append(strong_view(images, options, generator))
        elif not len(labelled.images):
            return
        # One pass, so that BatchNorm meets both kinds of image together.
        forward, count = trainer.model(torch.cat(views)), len(labelled.images)
        terms = []
        if count:
            loss, penalties = trainer.terms(labelled, Forward(*(each[:count] for each in forward)))
            terms += [loss, *penalties]
        if options.weight:
            match = matching_loss(forward.outputs[count:], guesses, options.threshold)
            terms.append(options.weight * match)
        self.optimizer.zero_grad()
        (torch.stack(terms).sum() * trainer.loss_scale).backward()
        clipped_step(self.optimizer, trainer.options)

    def _labelled(self, trainer: Trainer, count: int) -> Batch:
        if not len(trainer.examples):
            return trainer.task.collate(trainer.examples, torch.arange(0), trainer.device)
        rows = torch.randint(len(trainer.examples), (max(2, count),), generator=self._generator)
        batch = trainer.batch(rows)
        return batch._replace(images=weak_view(batch.images, self._options, self._generator))


def matching_loss(logits: Tensor, guesses: Tensor, threshold: float) -> Tensor:
    """Return the paper's Eq. 4: the mean over all images, of which the unsure count as 0."""
    confidence, labels = guesses.softmax(dim=1).max(dim=1)
    losses = functional.cross_entropy(logits, labels, reduction="none")
    return (losses * (confidence >= threshold)).mean()


class FixMatchClient(ClientMethod[FixMatchOptions]):
    """A site may have no labelled image at all."""

    def stepper(self) -> Stepper:
        images = self.context.site.data.without_labels()
        return MatchStepper(self.options, images, self.context.generator("fixmatch"))
