"""A class for each pixel."""

from typing import Any

import torch
from torch import Tensor

from fedwild.data.annotations import NO_CLASS
from fedwild.data.classes import class_key
from fedwild.payload import Channel
from fedwild.tasks.batch import Batch
from fedwild.tasks.contract import Metrics, mean_of, ratio, zeros
from fedwild.tasks.targets.contract import Target, mean_where
from fedwild.training.geometry import Warp

BACKGROUNDS = ("0", "background", "_background_", "__background__", "bg", "#000000")
OUTCOMES = ("hits", "false", "missed")


class Segmentation(Target):
    """Cross-entropy plus soft Dice, which keeps thin and rare classes from being ignored."""

    headline = "miou"

    @property
    def key(self) -> str:
        return "pixel_classes"

    def truth(self, batch: Batch) -> Tensor:
        return batch.annotations[self.key].long()

    def moved(self, batch: Batch, warp: Warp) -> dict[str, Tensor]:
        return {self.key: warp.masks(batch.annotations[self.key])}

    def losses(self, outputs: Tensor, truth: Tensor) -> Tensor:
        # Classes first: a softmax over a short last axis is several times slower.
        logs, is_known = outputs.movedim(-1, 1).contiguous().log_softmax(dim=1), truth != NO_CLASS
        is_class = truth[:, None] == torch.arange(self.channels).to(truth)[:, None, None]
        surprise = mean_where(-logs.gather(1, truth.clamp_min(0)[:, None])[:, 0], is_known)
        shares, areas = logs.exp() * is_known[:, None], is_class.sum(dim=(2, 3))
        overlap = (shares * is_class).sum(dim=(2, 3))
        dice = (2 * overlap + 1) / (shares.sum(dim=(2, 3)) + areas + 1)
        return surprise + mean_where(1 - dice, areas > 0)

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(dim=-1)

    def empty_metric_state(self) -> Channel:
        return {name: zeros(self.channels) for name in OUTCOMES}

    def count(self, predicted: Tensor, truth: Tensor) -> Channel:
        is_known = truth != NO_CLASS
        predicted, truth = predicted[is_known], truth[is_known]
        hits, said, present = (
            torch.bincount(each, minlength=self.channels).double()
            for each in (truth[predicted == truth], predicted, truth)
        )
        return dict(zip(OUTCOMES, (hits, said - hits, present - hits), strict=True))

    def metrics(self, metric_state: Channel) -> Metrics:
        rows, hits = self.by_class(metric_state), metric_state["hits"].sum()
        objects = [row for name, row in rows.items() if class_key(name) not in BACKGROUNDS]
        return {
            "miou": mean_of(row["iou"] for row in rows.values()),
            "dice": mean_of(row["dice"] for row in objects),
            "pixel_accuracy": ratio(hits, hits + metric_state["missed"].sum()),
        }

    def by_class(self, metric_state: Channel) -> dict[str, dict[str, Any]]:
        columns = zip(
            self.classes, *(metric_state[name].tolist() for name in OUTCOMES), strict=True
        )
        return {
            name: {
                "n": round(hits + missed),
                "iou": ratio(hits, hits + false + missed),
                "dice": ratio(2 * hits, 2 * hits + false + missed),
            }
            for name, hits, false, missed in columns
        }
