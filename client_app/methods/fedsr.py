"""FedSR's two regularisers (Nguyen et al., 2022)."""

import torch
from torch import Tensor
from torch.nn import functional

from client_app.context import ClientMethod
from fedwild.methods.fedsr import FedSROptions
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from models.devices import to_device
from models.network import Forward

MIN_SPREAD = 1e-3


class FedSRClient(ClientMethod[FedSROptions]):
    """The model's own latents are the Gaussian's means."""

    def revise(self, trainer: Trainer, forward: Forward) -> Forward:
        if not self.options.information_weight:
            return forward
        self._mean = forward.latents
        self._spread = _positive(trainer.model.branches["spread"](forward.features))
        noise = to_device(torch.randn(self._mean.shape, generator=self.generator), self._mean)
        drawn = self._mean + self._spread * noise
        return forward._replace(latents=drawn, outputs=trainer.model.head(drawn))

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        penalty: Tensor = self.options.norm_weight * forward.latents.norm(dim=1).mean()
        if not self.options.information_weight:
            return penalty
        mean, spread = trainer.model.get_submodule("class_priors")(batch.labels).chunk(2, dim=1)
        divergence = gaussian_divergence(self._mean, self._spread, mean, _positive(spread))
        return penalty + self.options.information_weight * divergence.mean()


def gaussian_divergence(mean: Tensor, std: Tensor, prior_mean: Tensor, prior_std: Tensor) -> Tensor:
    """Return each row's KL divergence from a diagonal Gaussian to its prior."""
    ratio, offset = std / prior_std, (mean - prior_mean) / prior_std
    return ((ratio.square() + offset.square() - 1) / 2 - ratio.log()).sum(dim=1)


def _positive(values: Tensor) -> Tensor:
    return functional.softplus(values) + MIN_SPREAD
