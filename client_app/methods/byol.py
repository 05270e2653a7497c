"""BYOL (Grill et al., 2020)."""

import torch
from torch import Tensor
from torch.nn import functional

from client_app.context import ClientMethod
from fedwild.methods.byol import BYOLOptions
from fedwild.training.contrast import follow, follower_of
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from fedwild.training.views import two_views
from models.network import Forward

RIDGE = 0.01
"""Added to every direction's variance before whitening, as a share of their mean."""


class BYOLClient(ClientMethod[BYOLOptions]):
    """The slower copy starts from the shared model in each round, so a site keeps nothing."""

    def attach(self, trainer: Trainer) -> None:
        self._target = follower_of(trainer.model)

    def transform(self, batch: Batch) -> Batch:
        return two_views(batch, self.options, self.generator)

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor:
        online, target = trainer.model.get_submodule, self._target
        with torch.no_grad():
            wanted = target.get_submodule("projector")(target(batch.images).latents)
            wanted = whitened(wanted) if self.options.whiten else wanted
        return crossed_loss(online("predictor")(online("projector")(forward.latents)), wanted)

    def after_step(self, trainer: Trainer) -> None:
        follow(self._target, trainer.model, self.options.momentum)


def whitened(points: Tensor) -> Tensor:
    """Return the points centred, with nearly unit variance in each direction, and unturned."""
    centred = points.double() - points.double().mean(dim=0)
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(points))
    floor = RIDGE * variances.mean() + torch.finfo(points.dtype).tiny
    result: Tensor = centred @ (axes * (variances + floor).rsqrt()) @ axes.T
    return result.to(points.dtype)


def crossed_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """Return the mean squared distance, at unit length, to what is wanted of the other view."""
    others = wanted.roll(len(wanted) // 2, dims=0)
    return 2 - 2 * functional.cosine_similarity(predicted, others).mean()
