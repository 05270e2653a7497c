"""The training step of meta-learning: a differentiable step on one half, judged on the other."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from fedwild.messages.wire import Channel
from fedwild.methods import EpisodeOptions
from fedwild.training.augmentation import random_filter
from fedwild.training.task import Batch
from fedwild.training.trainer import Stepper, Trainer

# BatchNorm needs two images in each half.
SMALLEST_EPISODE = 4


def loss_ahead(
    parameters: Channel, support_loss: Tensor, query_loss: Callable[[Channel], Tensor], lr: float
) -> Tensor:
    """Return the query loss after a gradient step on the support loss."""
    gradients = torch.autograd.grad(
        support_loss, list(parameters.values()), create_graph=True, materialize_grads=True
    )
    pairs = zip(parameters.items(), gradients, strict=True)
    return query_loss({name: each - lr * gradient for (name, each), gradient in pairs})


class EpisodeStepper(Stepper):
    """Other methods' penalties apply to the support half."""

    def __init__(
        self, options: EpisodeOptions, support_weight: float, generator: torch.Generator
    ) -> None:
        self._options, self._support_weight, self._generator = options, support_weight, generator

    def loss(self, trainer: Trainer, batch: Batch) -> Tensor:
        is_episode = torch.rand((), generator=self._generator) < self._options.probability
        if not is_episode or len(batch.images) < SMALLEST_EPISODE:
            return super().loss(trainer, batch)
        support, query = (batch.rows(slice(half, None, 2)) for half in (0, 1))
        if self._options.restyle:
            query = query._replace(images=random_filter(query.images, self._generator))
        model = trainer.model

        def query_loss(parameters: Channel) -> Tensor:
            # Copies, so that the running statistics learn nothing from a model that is not kept.
            buffers = {name: each.clone() for name, each in model.named_buffers()}
            forward = torch.func.functional_call(model, (parameters, buffers), query.images)
            return trainer.task_loss(forward, query)

        # The fused attention kernels have no second derivative.
        with sdpa_kernel(SDPBackend.MATH):
            support_loss, penalties = trainer.terms(support)
        parameters: Channel = dict(model.named_parameters())
        ahead = loss_ahead(parameters, support_loss, query_loss, self._options.inner_lr)
        return sum(penalties, ahead + self._support_weight * support_loss)
