"""The direction that each pixel's surface faces."""

import torch
from torch import Tensor

from fedwild.payload import Channel, scalars
from fedwild.tasks.batch import Batch
from fedwild.tasks.contract import Metrics, ratio
from fedwild.tasks.targets.contract import Target, mean_where
from fedwild.training.geometry import Warp

DEGREES = {"within_30": 30, "within_11": 11.25}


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
