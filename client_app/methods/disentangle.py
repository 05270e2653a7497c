"""Separates content from style."""

import torch
from torch import Tensor
from torch.nn import functional

from client_app.context import ClientMethod
from fedwild.methods.disentangle import DisentangleOptions
from fedwild.training.augmentation import random_filter
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from models.network import Forward


class DisentangleClient(ClientMethod[DisentangleOptions]):
    """Costs a second pass through the model."""

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if not self.options.weight:
            return None
        model, view = trainer.model, random_filter(batch.images, self.generator)
        restyled = model(view)
        style = model.branches["style"](restyled.features)
        rgb = view[:, :3]
        colours = torch.cat([rgb.mean(dim=(2, 3)), rgb.std(dim=(2, 3))], dim=1)
        return self.options.weight * (
            functional.mse_loss(model.get_submodule("style_reader")(style), colours)
            + functional.mse_loss(restyled.latents, forward.latents)
            + squared_correlation(restyled.latents, style)
        )


def squared_correlation(first: Tensor, second: Tensor) -> Tensor:
    """Return the mean square of the correlations between two batches' columns."""
    first, second = (
        functional.normalize(each - each.mean(dim=0), dim=0, eps=1e-4) for each in (first, second)
    )
    return (first.T @ second).square().mean()
