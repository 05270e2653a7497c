"""Maps of values in [0, 1]: edges, keypoints, shading, curvature, and the image itself."""

from torch import Tensor

from fedwild.payload import Channel
from fedwild.tasks.batch import Batch
from fedwild.tasks.contract import Metrics, ratio, zeros
from fedwild.tasks.targets.contract import Target, mean_where
from fedwild.training.geometry import Warp

SUMS = ("pixels", "values", "squares", "errors", "squared_errors")
# A new decoder's outputs spread about 0.3. Sparse maps such as edges spread far less.
OUTPUT_SCALE = 0.3
# Where a new decoder's values lie, for the targets that are not mostly dark.
USUAL_VALUES = {"reshading": 0.75, "curvature": 0.5, "autoencoder": 0.45}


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
        spread = (
            metric_state["squares"]
            - metric_state["values"] ** 2 / metric_state["pixels"].clamp_min(1)
        ).sum()
        unexplained = ratio(squared, spread.clamp_min(0))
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
