"""Face verification, judged on every pair of a site's images."""

import torch
from torch import Tensor

from fedwild.payload import Channel, scalars
from fedwild.tasks.contract import Metrics, zeros
from fedwild.tasks.identity import Identity, build_model

__all__ = ["TASK", "build_model"]

BINS = 4096
"""Of the angle between two embeddings, which resolves near-equal ones where the cosine does not."""
FALSE_ACCEPTS = {"tar_at_far_1e-2": 1e-2, "tar_at_far_1e-3": 1e-3}
ROWS_AT_ONCE = 512


class Verification(Identity):
    """Its metric state is two histograms of angles: of pairs of one person, and of two."""

    @property
    def headline(self) -> str:
        return "verification_accuracy"

    def empty_metric_state(self) -> Channel:
        return scalars(images=0) | {"same": zeros(BINS), "different": zeros(BINS)}

    def compare(self, embeddings: Tensor, people: Tensor, cameras: Tensor) -> Channel:
        metric_state, everyone = self.empty_metric_state(), torch.arange(len(people))
        for rows in everyone.split(ROWS_AT_ONCE):
            angles = (embeddings[rows] @ embeddings.T).nan_to_num().clamp(-1, 1).acos()
            bins = (angles / torch.pi * BINS).long().clamp_max(BINS - 1)
            is_pair, is_same = rows[:, None] < everyone, people[rows, None] == people
            metric_state["same"] += torch.bincount(bins[is_pair & is_same], minlength=BINS)
            metric_state["different"] += torch.bincount(bins[is_pair & ~is_same], minlength=BINS)
        return metric_state

    def metrics(self, metric_state: Channel) -> Metrics:
        same, different = metric_state["same"], metric_state["different"]
        metrics: Metrics = dict.fromkeys([self.headline, *FALSE_ACCEPTS, "threshold"])
        if not (same.sum() and different.sum()):
            return metrics
        accepted, false = (each.cumsum(dim=0) / each.sum() for each in (same, different))
        # Where both kinds of error are equally common, which is no threshold fitted to the score.
        even = int((accepted + false - 1).abs().argmin())
        metrics[self.headline] = float(accepted[even] + 1 - false[even]) / 2
        metrics["threshold"] = float(torch.tensor((even + 1) / BINS * torch.pi).cos())
        for name, rate in FALSE_ACCEPTS.items():
            if different.sum() * rate >= 1:
                metrics[name] = float((accepted * (false <= rate)).max())
        return metrics


TASK = Verification
