"""Runs a user's method at a site."""

from torch import Tensor

from client_app.context import ClientMethod
from fedwild.errors import InputError
from fedwild.plugins.contracts import Method, PluginOptions
from fedwild.training.task import Batch
from fedwild.training.trainer import Trainer
from models.network import Forward


class PluginClient(ClientMethod[PluginOptions]):
    """Torch's own random draws are seeded for the site and round while it trains."""

    def transform(self, batch: Batch) -> Batch:
        if not isinstance(self.options, Method):
            return batch
        return batch._replace(images=self.options.transform(batch.images))

    def penalty(self, trainer: Trainer, batch: Batch, forward: Forward) -> Tensor | None:
        if not isinstance(self.options, Method):
            return None
        term = self.options.penalty(trainer.model, batch, forward)
        if term is not None and not (isinstance(term, Tensor) and term.numel() == 1):
            raise InputError(
                f"{type(self.options).__name__}.penalty must return a tensor of one number. "
                "Take its mean."
            )
        return None if term is None else term.reshape(())
