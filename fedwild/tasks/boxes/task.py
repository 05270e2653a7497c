"""Detection's loss, and COCO's average precision from counts that add up across sites.

Sites count boxes by class in 250 bins of confidence, so the order of boxes within a bin is lost.
`map50_error` bounds the resulting difference from pycocotools in each run. `precision` and `recall`
are at an overlap of 0.5, from the confidence `detection.threshold`.

A detection is ignored if it lies in a crowd, as in COCO, or if its best match is a `difficult`
object and overlaps enough, as in VOC. A small box inside a difficult object is therefore wrong.

Neither scoring nor the detectors stop at 100 boxes an image, as COCO's scoring does. FCOS weighs a
candidate for every cell of 8 x 8 pixels, and Faster R-CNN every region that it finds likely, so
raise `data.image_size` for objects that are denser than that. The detectors' heads and losses are
torchvision's.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_area, box_iou

from fedwild.data.annotations import NO_CLASS
from fedwild.discovery import load_part
from fedwild.messages.wire import Channel, scalars
from fedwild.tasks.boxes.options import DetectionOptions
from fedwild.training.augmentation import Warp
from fedwild.training.task import Batch, Metrics, Predictions, Task, mean_of, ratio, zeros
from fedwild.trust.risk import at_least
from models.detector import Detector, Objects
from models.network import Forward, Network, Parts

BINS = 250
OVERLAPS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
RIGHT, WRONG, IGNORED = range(3)
Counts = NDArray[np.float64]

LEAST_SHARE_IN_VIEW = 0.25


class AveragePrecision(NamedTuple):
    """One class's, at one overlap."""

    value: float
    error: float
    """How far the exact figure can lie from it."""


def no_detections(classes: int) -> Channel:
    """Return the counts for no images."""
    outcomes = {name: zeros(classes, len(OVERLAPS), BINS) for name in ("right", "wrong")}
    return {"objects": zeros(classes), **outcomes}


def add_detections(
    counts: Channel, found: Objects, truth: Objects, crowds: Tensor, difficult: Tensor
) -> None:
    """Add one image's detections, the most confident first, to the counts."""
    assert found.scores is not None
    counts["objects"] += torch.bincount(truth.classes[~crowds], minlength=len(counts["objects"]))
    outcomes = torch.from_numpy(_match(found, truth, crowds, difficult))
    bins = (found.scores * BINS).long().clamp(0, BINS - 1)
    for name, outcome in (("right", RIGHT), ("wrong", WRONG)):
        box, overlap = (outcomes == outcome).nonzero(as_tuple=True)
        cells = found.classes[box], overlap, bins[box]
        counts[name].index_put_(cells, torch.ones((), dtype=torch.float64), accumulate=True)


def average_precision(right: Counts, wrong: Counts, objects: float) -> AveragePrecision:
    """Return the mean of the precisions at 101 recalls, from the counts in each bin."""
    right, wrong = right[::-1].round(), wrong[::-1].round()
    objects = max(round(objects), 1)
    needed = np.searchsorted(np.arange(objects + 1) / objects, RECALLS).clip(min=1)
    hits, misses = right.cumsum(), wrong.cumsum()
    bins = np.searchsorted(hits, needed)
    # Precision peaks at a bin's last right box. What is unknown is how many wrong ones precede it.
    best, middle, worst = (
        _envelope(hits / np.maximum(hits + misses - later * wrong, 1), right > 0)[bins].mean()
        for later in (1, 1 / (right + 1), 0)
    )
    return AveragePrecision(float(middle), float(max(best - middle, middle - worst)))


def _envelope(precisions: Counts, is_peak: NDArray[np.bool_]) -> Counts:
    """Return the best precision from each bin on, and then 0 for recalls that are never reached."""
    return np.maximum.accumulate(np.append(precisions * is_peak, 0)[::-1])[::-1]


def _match(found: Objects, truth: Objects, crowds: Tensor, difficult: Tensor) -> NDArray[np.int64]:
    """Return each detection's outcome at each of the `OVERLAPS`.

    As in COCO, one that lies in a crowd and matches no object is ignored. As in VOC, so is one
    whose best match is a difficult object.
    """
    outcomes = np.full((len(found.boxes), len(OVERLAPS)), WRONG)
    of_any_class = _overlaps(found.boxes.double(), truth.boxes.double(), crowds & ~difficult)
    overlaps = (of_any_class * (found.classes[:, None] == truth.classes)).numpy()
    is_crowd, is_difficult = (crowds & ~difficult).numpy(), difficult.numpy()
    is_free = np.tile(~crowds.numpy(), (len(OVERLAPS), 1))
    for box in np.flatnonzero((overlaps >= OVERLAPS[0]).any(axis=1)):
        outcomes[box, overlaps[box, is_crowd].max(initial=0) >= OVERLAPS] = IGNORED
        if is_difficult[best := (overlaps[box] * ~is_crowd).argmax()]:
            outcomes[box, overlaps[box, best] >= OVERLAPS] = IGNORED
            continue
        open_to = overlaps[box] * is_free
        matched = np.flatnonzero(open_to.max(axis=1) >= OVERLAPS)
        outcomes[box, matched] = RIGHT
        is_free[matched, open_to.argmax(axis=1)[matched]] = False
    return outcomes


def _overlaps(found: Tensor, truth: Tensor, crowds: Tensor) -> Tensor:
    """Return the IoU of each pair; for a crowd, the share of the detection that lies in it."""
    iou: Tensor = box_iou(found, truth).nan_to_num()
    areas = box_area(found)[:, None]
    shared = iou * (areas + box_area(truth)) / (1 + iou)
    return torch.where(crowds, (shared / areas).nan_to_num(), iou)


class Detection(Task[DetectionOptions]):
    """The detector's own loss, and COCO's metrics."""

    @staticmethod
    def build_model(options: DetectionOptions, name: str, parts: Parts, classes: int) -> Network:
        """Return the named detector."""
        model: Network = load_part("models.architectures", name, "model").build(parts, classes)
        return model

    @property
    def headline(self) -> str:
        return "map50"

    def moved(self, batch: Batch, warp: Warp) -> Batch:
        whole = warp.boxes(batch.annotations["boxes"])
        boxes = whole.clamp(0, 1)
        in_view, area = (box_area(each.flatten(0, 1)) for each in (boxes, whole))
        is_gone = (in_view <= LEAST_SHARE_IN_VIEW * area).view(boxes.shape[:2])
        classes = batch.annotations["box_classes"].masked_fill(is_gone, NO_CLASS)
        annotations = batch.annotations | {"boxes": boxes, "box_classes": classes}
        return super().moved(batch, warp)._replace(annotations=annotations)

    def losses(self, model: Network, forward: Forward, batch: Batch) -> Tensor:
        marks = batch.annotations
        classes = marks["box_classes"].masked_fill(marks["crowds"], NO_CLASS)
        truths = [_unpadded(*each) for each in zip(marks["boxes"], classes, strict=True)]
        return cast(Detector, model).losses(forward.outputs, truths)

    def predict(self, model: Network, forward: Forward) -> Predictions:
        boxes, classes, scores = zip(*cast(Detector, model).detect(forward.outputs), strict=True)
        return {
            "boxes": pad_sequence(list(boxes), batch_first=True),
            "box_classes": pad_sequence(list(classes), batch_first=True, padding_value=NO_CLASS),
            "box_scores": pad_sequence(list(scores), batch_first=True),
        }

    def guessed(self, predictions: Predictions, batch: Batch, least: float | None) -> Batch:
        is_unsure = predictions["box_scores"] < (least or self.options.threshold)
        classes = predictions["box_classes"].masked_fill(is_unsure, NO_CLASS)
        marks = {"boxes": predictions["boxes"], "box_classes": classes}
        marks["crowds"] = torch.zeros_like(is_unsure)
        # An image without a sure box would teach that there is nothing to find.
        return batch._replace(annotations=marks).rows((classes != NO_CLASS).any(dim=1))

    def case_scores(self, predictions: Predictions, batch: Batch) -> Tensor:
        """Return each image's `risk.CURVES`, at an overlap of 0.5."""
        rows = []
        for found, truth, crowds, difficult in _by_image(predictions, batch):
            assert found.scores is not None
            outcomes = torch.from_numpy(_match(found, truth, crowds, difficult)[:, 0])
            hits, size = (
                at_least(found.scores[e]) for e in (outcomes == RIGHT, outcomes != IGNORED)
            )
            rows.append(torch.cat([hits / (~crowds).sum(), hits, size]))
        return torch.stack(rows)

    def empty_metric_state(self) -> Channel:
        return scalars(images=0) | no_detections(len(self.classes))

    def metric_state(self, scored: Iterable[tuple[Predictions, Batch]]) -> Channel:
        total = self.empty_metric_state()
        for predictions, batch in scored:
            total["images"] += len(batch.labels)
            for each in _by_image(predictions, batch):
                add_detections(total, *each)
        return total

    def metrics(self, metric_state: Channel) -> Metrics:
        rows = self.by_class(metric_state).values()
        means = {f"m{key}": mean_of(row[key] for row in rows) for key in ("ap50", "ap")}
        right, wrong = (each.sum() for each in self.shown(metric_state))
        return means | {
            "precision": ratio(right, right + wrong),
            "recall": ratio(right, metric_state["objects"].sum()),
            "map50_error": mean_of(row["ap50_error"] for row in rows),
        }

    def by_class(self, metric_state: Channel) -> dict[str, dict[str, Any]]:
        rows: dict[str, dict[str, Any]] = {}
        for index, (right, wrong) in enumerate(zip(*self.shown(metric_state), strict=True)):
            objects = round(float(metric_state["objects"][index]))
            pairs = zip(
                metric_state["right"][index].numpy(),
                metric_state["wrong"][index].numpy(),
                strict=True,
            )
            by_overlap = [average_precision(*each, objects) for each in pairs] if objects else []
            rows[self.classes[index]] = {
                "n": objects,
                "ap50": by_overlap[0].value if objects else None,
                "ap": mean_of(each.value for each in by_overlap),
                "precision": ratio(right, right + wrong),
                "recall": ratio(right, objects),
                "ap50_error": by_overlap[0].error if objects else None,
            }
        return rows

    def shown(self, metric_state: Channel) -> list[Tensor]:
        """Return each class's right and wrong boxes above the threshold, at an overlap of 0.5."""
        first = round(self.options.threshold * BINS)
        return [metric_state[name][:, 0, first:].sum(dim=1) for name in ("right", "wrong")]


def _by_image(
    predictions: Predictions, batch: Batch
) -> Iterator[tuple[Objects, Objects, Tensor, Tensor]]:
    """Yield each image's detections, its objects, and which of those are crowds or difficult."""
    found = (predictions[key].cpu() for key in ("boxes", "box_classes", "box_scores"))
    marks = (
        batch.annotations[key].cpu() for key in ("boxes", "box_classes", "crowds", "difficult")
    )
    for *own, boxes, classes, crowds, difficult in zip(*found, *marks, strict=True):
        is_real = classes != NO_CLASS
        yield _unpadded(*own), _unpadded(boxes, classes), crowds[is_real], difficult[is_real]


def _unpadded(boxes: Tensor, classes: Tensor, scores: Tensor | None = None) -> Objects:
    is_real = classes != NO_CLASS
    own_scores = None if scores is None else scores[is_real]
    return Objects(boxes[is_real], classes[is_real].to(torch.long), own_scores)
