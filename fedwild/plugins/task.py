"""A user's task: some numbers for each image."""

import torch
from torch import Tensor

from fedwild.errors import InputError
from fedwild.messages.wire import Channel, scalars
from fedwild.plugins import contracts
from fedwild.plugins.reader import TARGET
from fedwild.training.task import Batch, Metrics, Predictions, Task, ratio
from models.network import Forward, Network, Parts
from models.vector_network import VectorNetwork


class PluginTask(Task[contracts.Task]):
    """Each metric is the mean of the images' scores."""

    @staticmethod
    def build_model(options: contracts.Task, name: str, parts: Parts, classes: int) -> Network:
        """Return a backbone, a neck and a linear head."""
        return VectorNetwork(parts, options.outputs)

    @property
    def headline(self) -> str:
        return self._names[0]

    def losses(self, model: Network, forward: Forward, batch: Batch) -> Tensor:
        losses = self.options.loss(forward.outputs, batch.annotations[TARGET])
        return self._by_image(losses, len(forward.outputs), "loss")

    def predict(self, model: Network, forward: Forward) -> Predictions:
        return {"outputs": forward.outputs}

    def empty_metric_state(self) -> Channel:
        return scalars(images=0, **dict.fromkeys(self._names, 0))

    def count(self, predictions: Predictions, batch: Batch) -> Channel:
        scores = self.options.scores(predictions["outputs"], batch.annotations[TARGET])
        count = len(batch.images)
        sums = {k: self._by_image(each.double(), count, k).sum() for k, each in scores.items()}
        return scalars(images=count) | sums

    def metrics(self, metric_state: Channel) -> Metrics:
        return {name: ratio(metric_state[name], metric_state["images"]) for name in self._names}

    @property
    def _names(self) -> list[str]:
        blank = torch.zeros(2, self.options.outputs)
        return list(self.options.scores(blank, blank))

    def _by_image(self, values: Tensor, count: int, what: str) -> Tensor:
        if values.shape[:1] != (count,):
            raise InputError(
                f"task={self.options.name}: '{what}' must have a row for each image, and has shape "
                f"{tuple(values.shape)}. Do not average it; use reduction='none'."
            )
        return values.reshape(count, -1).mean(dim=1)
