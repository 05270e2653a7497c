"""What can be predicted at every pixel. A target has a loss and metrics, but no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from fedwild.messages.wire import Channel, scalars
from fedwild.training.augmentation import Warp
from fedwild.training.task import Batch, Metrics, Predictions, ratio, zeros
from models.trunks import resized

CLOSE_RATIO = 1.25
LARGEST_LOG = 11

DEGREES = {"within_30": 30, "within_11": 11.25}

SUMS = ("pixels", "values", "squares", "errors", "squared_errors")
# A new decoder's outputs spread about 0.3. Sparse maps such as edges spread far less.
OUTPUT_SCALE = 0.3
# Where a new decoder's values lie, for the targets that are not mostly dark.
USUAL_VALUES = {"reshading": 0.75, "curvature": 0.5, "autoencoder": 0.45}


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

    def predictions(self, outputs: Tensor, size: int) -> Predictions:
        """Return the same by name, from the model's own maps, which have their channels first."""
        return {self.key: self.predict(resized(outputs, (size, size)).movedim(1, -1))}

    def state_of(self, predictions: Predictions, batch: Batch, *, is_final: bool) -> Channel:
        """Return a batch's metric state. Costly figures are measured only if it `is_final`."""
        return self.count(predictions[self.key], self.truth(batch))

    def sendable(self, metric_state: Channel, least: int) -> Channel:
        """Return the state without its sums over fewer images than that."""
        return metric_state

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


class Depth(Target):
    """The model gives the log of depth. Its metrics are Eigen et al.'s (2014), unaligned."""

    headline = "delta1"

    def losses(self, outputs: Tensor, truth: Tensor) -> Tensor:
        is_known = truth > 0
        return mean_where((outputs - truth.where(is_known, 1).log()).abs(), is_known)

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(-LARGEST_LOG, LARGEST_LOG).exp()

    def empty_metric_state(self) -> Channel:
        return scalars(pixels=0, close=0, relative=0, squares=0)

    def count(self, predicted: Tensor, truth: Tensor) -> Channel:
        predicted, truth = predicted[truth > 0].double(), truth[truth > 0].double()
        return scalars(
            pixels=len(truth),
            close=int(((predicted / truth).maximum(truth / predicted) < CLOSE_RATIO).sum()),
            relative=float(((predicted - truth).abs() / truth).sum()),
            squares=float((predicted - truth).square().sum()),
        )

    def metrics(self, metric_state: Channel) -> Metrics:
        pixels = metric_state["pixels"]
        return {
            "delta1": ratio(metric_state["close"], pixels),
            "abs_rel": ratio(metric_state["relative"], pixels),
            "rmse": ratio(metric_state["squares"].sqrt(), pixels.sqrt()),
        }


class Normals(Target):
    """One minus the cosine, and the shares of pixels within the usual angles."""

    headline = "within_30"

    def moved(self, batch: Batch, warp: Warp) -> dict[str, Tensor]:
        return {self.key: warp.directions(warp.maps(self.truth(batch)))}

    def losses(self, outputs: Tensor, truth: Tensor) -> Tensor:
        cosines = (self.predict(outputs) * truth.nan_to_num()).sum(dim=-1)
        return mean_where(1 - cosines, truth.isfinite().all(dim=-1))

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs * (outputs.square().sum(dim=-1, keepdim=True) + 1e-12).rsqrt()

    def empty_metric_state(self) -> Channel:
        return scalars(pixels=0, degrees=0, **dict.fromkeys(DEGREES, 0))

    def count(self, predicted: Tensor, truth: Tensor) -> Channel:
        is_known = truth.isfinite().all(dim=-1)
        cosines = (predicted[is_known].double() * self.predict(truth[is_known].double())).sum(dim=1)
        angles = torch.rad2deg(cosines.clamp(-1, 1).acos())
        within = {name: int((angles < bound).sum()) for name, bound in DEGREES.items()}
        return scalars(pixels=len(angles), degrees=float(angles.sum()), **within)

    def metrics(self, metric_state: Channel) -> Metrics:
        within = {name: ratio(metric_state[name], metric_state["pixels"]) for name in DEGREES}
        return within | {"mean_angle": ratio(metric_state["degrees"], metric_state["pixels"])}


class Intensities(Target):
    """The root of each image's squared error, which keeps faint targets from being drowned."""

    headline = "r2"

    def losses(self, outputs: Tensor, truth: Tensor) -> Tensor:
        errors = self._values(outputs) - truth.nan_to_num()
        return (mean_where(errors.square(), truth.isfinite()) + 1e-8).sqrt() / OUTPUT_SCALE

    def predict(self, outputs: Tensor) -> Tensor:
        return self._values(outputs).clamp(0, 1)

    def empty_metric_state(self) -> Channel:
        return {name: zeros(self.channels) for name in SUMS}

    def count(self, predicted: Tensor, truth: Tensor) -> Channel:
        is_known, values = truth.isfinite(), truth.nan_to_num().double()
        errors = (predicted - values).abs() * is_known
        terms = (is_known.double(), values, values.square(), errors, errors.square())
        return {name: each.sum(dim=(0, 1, 2)) for name, each in zip(SUMS, terms, strict=True)}

    def metrics(self, metric_state: Channel) -> Metrics:
        pixels, squared = metric_state["pixels"].sum(), metric_state["squared_errors"].sum()
        of_means = metric_state["values"] ** 2 / metric_state["pixels"].clamp_min(1)
        unexplained = ratio(squared, (metric_state["squares"] - of_means).sum().clamp_min(0))
        return {
            "r2": None if unexplained is None else max(0.0, 1 - unexplained),
            "mae": ratio(metric_state["errors"].sum(), pixels),
            "rmse": ratio(squared.sqrt(), pixels.sqrt()),
        }

    def _values(self, outputs: Tensor) -> Tensor:
        return OUTPUT_SCALE * outputs + USUAL_VALUES.get(self.name, OUTPUT_SCALE)


class Reconstruction(Intensities):
    """Its truth is the image that the model is given."""

    def truth(self, batch: Batch) -> Tensor:
        return batch.images.movedim(1, -1)

    def moved(self, batch: Batch, warp: Warp) -> dict[str, Tensor]:
        return {}
