"""A class for each pixel: learnt at the model's size, and given and scored at the file's own."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwild.data.annotations import AT_FILE_SIZE, NO_CLASS, file_mask
from fedwild.messages.wire import Channel
from fedwild.tasks.maps.mask_scores import OUTCOMES, MaskScores
from fedwild.tasks.maps.targets import Target, mean_where
from fedwild.training.augmentation import Warp
from fedwild.training.task import Batch, Metrics, Predictions, mean_of, ratio, zeros
from fedwild.trust.risk import THRESHOLDS, at_least
from models.devices import to_device
from models.trunks import resized

IN_PIXELS = ("surface_dice", "hd95", "mean_distance")
"""Their names get `_px`, since a volume's are in millimetres."""
VALUES_IN_STRIP = 2**22


def mask_losses(logits: Tensor, truth: Tensor) -> Tensor:
    """Return cross-entropy plus soft Dice, which keeps thin and rare classes from being ignored."""
    logs, is_known = logits.contiguous().log_softmax(dim=1), truth != NO_CLASS
    is_class = truth[:, None] == to_device(torch.arange(logs.shape[1]), truth)[:, None, None]
    surprise = mean_where(-logs.gather(1, truth.clamp_min(0)[:, None])[:, 0], is_known)
    shares, areas = logs.exp() * is_known[:, None], is_class.sum(dim=(2, 3))
    overlap = (shares * is_class).sum(dim=(2, 3))
    dice = (2 * overlap + 1) / (shares.sum(dim=(2, 3)) + areas + 1)
    return surprise + mean_where(1 - dice, areas > 0)


def enlarged(scores: Tensor, shape: tuple[int, ...]) -> Iterator[tuple[slice, Tensor]]:
    """Yield the probabilities at an image's height and width, in strips that fit in memory."""
    (height, width), (classes, rows, _) = shape, scores.shape
    wide = resized(scores[None], (rows, width))[0]
    places = ((torch.arange(height).double() + 0.5) * rows / height - 0.5).clamp(0, rows - 1)
    for start in range(0, height, step := max(1, VALUES_IN_STRIP // (classes * width))):
        own = places[start : start + step]
        above, below = (wide[:, each.long()] for each in (own.floor(), own.ceil()))
        yield slice(start, start + step), above.lerp_(below, own.frac().to(wide)[:, None])


def likeliest(scores: Tensor, shape: tuple[int, ...]) -> NDArray[np.int16]:
    """Return each pixel's class. Resampling the probabilities first gives smooth borders."""
    mask = np.empty(shape, np.int16)
    for rows, strip in enlarged(scores, shape):
        mask[rows] = strip.max(dim=0).indices.numpy()
    return mask


def true_masks(batch: Batch) -> Iterator[NDArray[np.int16]]:
    """Yield each image's mask, as its file has it."""
    runs = {name: batch.annotations[name].cpu().numpy() for name in AT_FILE_SIZE}
    for row in range(len(batch.labels)):
        yield file_mask({name: each[row] for name, each in runs.items()})


class Segmentation(Target):
    """It predicts `pixel_scores`, each class's probability on the model's own grid."""

    headline = "miou"

    @property
    def key(self) -> str:
        return "pixel_classes"

    @cached_property
    def scores(self) -> MaskScores:
        return MaskScores(self.classes)

    def truth(self, batch: Batch) -> Tensor:
        return batch.annotations[self.key].long()

    def moved(self, batch: Batch, warp: Warp) -> dict[str, Tensor]:
        return {self.key: warp.masks(batch.annotations[self.key])}

    def losses(self, outputs: Tensor, truth: Tensor) -> Tensor:
        # Classes first: a softmax over a short last axis is several times slower.
        return mask_losses(outputs.movedim(-1, 1), truth)

    def predictions(self, outputs: Tensor, size: int) -> Predictions:
        return {"pixel_scores": outputs.contiguous().softmax(dim=1)}

    def empty_metric_state(self) -> Channel:
        return self.scores.state_of(())

    def state_of(self, predictions: Predictions, batch: Batch, *, is_final: bool) -> Channel:
        pairs = zip(predictions["pixel_scores"].cpu(), true_masks(batch), strict=True)
        spacing = np.ones(2) if is_final else None
        return self.scores.state_of(
            self.scores.case(likeliest(scores, truth.shape), truth, spacing)
            for scores, truth in pairs
        )

    def curves(self, scores: Tensor, truth: Tensor) -> Tensor:
        """Return one image's `risk.CURVES`. Each class that it has counts alike."""
        hits, size = zeros(len(self.classes), len(THRESHOLDS)), zeros(len(THRESHOLDS))
        for rows, strip in enlarged(scores, truth.shape):
            own = truth[rows]
            for index in self.scores.objects:
                hits[index] += at_least(strip[index][own == index])
                size += at_least(strip[index][own != NO_CLASS])
        areas = truth[truth != NO_CLASS].long().bincount(minlength=len(self.classes))
        shown = [index for index in self.scores.objects if areas[index]]
        return torch.cat([(hits[shown] / areas[shown, None]).mean(dim=0), hits.sum(dim=0), size])

    def sendable(self, metric_state: Channel, least: int) -> Channel:
        return self.scores.without_lone_sums(metric_state, least)

    def metrics(self, metric_state: Channel) -> Metrics:
        hits, own = metric_state["hits"].sum(), _in_pixels(self.scores.metrics(metric_state))
        return {
            "miou": mean_of(row["iou"] for row in self.by_class(metric_state).values()),
            "dice": own.pop("dice"),
            "pixel_accuracy": ratio(hits, hits + metric_state["missed"].sum()),
            **own,
        }

    def by_class(self, metric_state: Channel) -> dict[str, dict[str, Any]]:
        rows = {}
        for index, name in enumerate(self.classes):
            own = _in_pixels(self.scores.of_class(metric_state, index))
            counts = [float(metric_state[each][index]) for each in OUTCOMES]
            rows[name] = {"n": own["n"], "iou": ratio(counts[0], sum(counts)), **own}
        return rows


def _in_pixels(figures: dict[str, Any]) -> dict[str, Any]:
    return {name + "_px" * (name in IN_PIXELS): each for name, each in figures.items()}
