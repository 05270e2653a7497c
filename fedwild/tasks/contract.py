"""What a task gives the one trainer: batches, a loss, predictions, and metrics that add up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import torch
from torch import Tensor, nn

from fedwild.config.schema import Config
from fedwild.data.contract import Examples
from fedwild.discovery import load_part
from fedwild.encoders.features import EncodedExamples
from fedwild.payload import Channel, add_into
from fedwild.tasks.batch import Batch, to_images
from fedwild.tasks.cards import TaskOptions
from fedwild.training.geometry import Warp
from models.network import Forward, Network

OptionsType = TypeVar("OptionsType", bound=TaskOptions)
Metrics = dict[str, float | None]
"""None where there is nothing to define a metric."""
Predictions = dict[str, Tensor]
"""A row for each image, under the names of `fedwild.data.annotations` where one fits."""


@dataclass(frozen=True)
class Task(Generic[OptionsType]):
    """A task with its options, for one federation's classes."""

    options: OptionsType
    classes: Sequence[str]
    image_size: int

    @property
    def headline(self) -> str:
        """The metric that progress and tables show: a share, of which more is better."""
        raise NotImplementedError

    def collate(self, examples: Examples, indices: Tensor, device: torch.device) -> Batch:
        """Return those examples as a batch."""
        rows = indices.numpy()
        labels = torch.from_numpy(examples.labels[rows]).to(device)
        annotations = {
            name: torch.from_numpy(each).to(device)
            for name, each in examples.annotations(rows).items()
        }
        if isinstance(examples, EncodedExamples):
            return Batch(examples.features[indices].to(device), labels, annotations)
        return Batch(to_images(examples.pixels(rows), device), labels, annotations)

    def moved(self, batch: Batch, warp: Warp) -> Batch:
        """Return the batch under a change of geometry, which its annotations follow."""
        return batch._replace(images=warp.images(batch.images))

    def at_site(self, model: Network, examples: Examples) -> Self:
        """Return the task with whatever its loss needs of a site's training examples."""
        return self

    def own_parameters(self) -> list[nn.Parameter]:
        """Return what `at_site` made to train beside the model. It never leaves the site."""
        return []

    def losses(self, model: Network, forward: Forward, batch: Batch) -> Tensor:
        """Return each example's loss."""
        raise NotImplementedError

    def predict(self, model: Network, forward: Forward) -> Predictions:
        """Return what the model says of each image."""
        raise NotImplementedError

    def empty_metric_state(self) -> Channel:
        """Return the metrics' state for no examples. No entry is ever negative."""
        raise NotImplementedError

    def metric_state(self, scored: Iterable[tuple[Predictions, Batch]]) -> Channel:
        """Return the metrics' state for a split, which adds up across sites."""
        total = self.empty_metric_state()
        for predictions, batch in scored:
            counts = self.count(predictions, batch)
            add_into(total, {name: each.cpu() for name, each in counts.items()})
        return total

    def count(self, predictions: Predictions, batch: Batch) -> Channel:
        """Return one batch's part of the metric state."""
        raise NotImplementedError

    def support(self, metric_state: Channel) -> int:
        """Return how many examples a metric state counts."""
        return round(float(metric_state["images"]))

    def metrics(self, metric_state: Channel) -> Metrics:
        """Return the metrics of a metric state."""
        raise NotImplementedError

    def by_class(self, metric_state: Channel) -> dict[str, dict[str, Any]]:
        """Return each class's `n` and metrics, if the metric state has them."""
        return {}


def load_task(config: Config, classes: Sequence[str]) -> Task[Any]:
    """Return a run's task."""
    module = load_part("fedwild.tasks", config.task_options.module, "task")
    task: Task[Any] = module.TASK(config.task_options, tuple(classes), config.data.image_size)
    return task


def ratio(part: Tensor | float, whole: Tensor | float) -> float | None:
    """Return a quotient, or None if it is undefined."""
    return float(part / whole) if whole else None


def mean_of(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are defined."""
    known = [each for each in values if each is not None]
    return ratio(sum(known), len(known))


def zeros(*shape: int) -> Tensor:
    """Return an entry of an empty metric state."""
    return torch.zeros(shape, dtype=torch.float64)
