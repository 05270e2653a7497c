"""Each pixel's distance, in the data's own unit."""

from torch import Tensor

from fedwild.payload import Channel, scalars
from fedwild.tasks.contract import Metrics, ratio
from fedwild.tasks.targets.contract import Target, mean_where

CLOSE_RATIO = 1.25
LARGEST_LOG = 11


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
