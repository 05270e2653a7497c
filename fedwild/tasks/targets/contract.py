"""What one target of a dense task offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from fedwild.payload import Channel
from fedwild.tasks.batch import Batch
from fedwild.tasks.contract import Metrics
from fedwild.training.geometry import Warp


@dataclass(frozen=True)
class Target:
    """Outputs are shaped (count, size, size, channels), like the annotations."""

    name: str
    classes: Sequence[str]
    channels: int
    headline: ClassVar[str]

    @property
    def key(self) -> str:
        """The name of its annotation, and of its prediction."""
        return self.name

    def truth(self, batch: Batch) -> Tensor:
        """Return what the target is in a batch."""
        return batch.annotations[self.key].float()

    def moved(self, batch: Batch, warp: Warp) -> dict[str, Tensor]:
        """Return its annotation under a change of geometry."""
        return {self.key: warp.maps(self.truth(batch))}

    def losses(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """Return each image's loss."""
        raise NotImplementedError

    def predict(self, outputs: Tensor) -> Tensor:
        """Return the prediction, in the form of the truth."""
        raise NotImplementedError

    def empty_metric_state(self) -> Channel:
        """Return the metrics' state for no images."""
        raise NotImplementedError

    def count(self, predicted: Tensor, truth: Tensor) -> Channel:
        """Return some images' part of that state."""
        raise NotImplementedError

    def metrics(self, metric_state: Channel) -> Metrics:
        """Return the metrics of a metric state."""
        raise NotImplementedError

    def by_class(self, metric_state: Channel) -> dict[str, dict[str, Any]]:
        """Return each class's `n` and metrics, if it has classes."""
        return {}


def mean_where(values: Tensor, is_known: Tensor) -> Tensor:
    """Return each image's mean over its known pixels; 0 for an image with none."""
    return (values * is_known).flatten(1).sum(dim=1) / is_known.flatten(1).sum(dim=1).clamp_min(1)
