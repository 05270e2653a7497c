"""A box and a class for each object."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_area

from fedwild.data.annotations import NO_CLASS
from fedwild.discovery import load_part
from fedwild.payload import Channel, scalars
from fedwild.tasks.average_precision import BINS, add_detections, average_precision, no_detections
from fedwild.tasks.batch import Batch
from fedwild.tasks.cards.detection import DetectionOptions
from fedwild.tasks.contract import Metrics, Predictions, Task, mean_of, ratio
from fedwild.training.geometry import Warp
from models.detector import Detector, Objects
from models.network import Forward, Network, Parts

LEAST_SHARE_IN_VIEW = 0.25


def build_model(options: DetectionOptions, name: str, parts: Parts, classes: int) -> Network:
    """Return the named detector."""
    model: Network = load_part("models.architectures", name, "model").build(parts, classes)
    return model


class Detection(Task[DetectionOptions]):
    """The detector's own loss, and COCO's metrics."""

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

    def empty_metric_state(self) -> Channel:
        return scalars(images=0) | no_detections(len(self.classes))

    def metric_state(self, scored: Iterable[tuple[Predictions, Batch]]) -> Channel:
        total = self.empty_metric_state()
        for predictions, batch in scored:
            total["images"] += len(batch.labels)
            found = (predictions[key].cpu() for key in ("boxes", "box_classes", "box_scores"))
            marks = (batch.annotations[key].cpu() for key in ("boxes", "box_classes", "crowds"))
            for *own, boxes, classes, crowds in zip(*found, *marks, strict=True):
                truth = _unpadded(boxes, classes)
                add_detections(total, _unpadded(*own), truth, crowds[classes != NO_CLASS])
        return total

    def metrics(self, metric_state: Channel) -> Metrics:
        rows = self.by_class(metric_state).values()
        means = {f"m{key}": mean_of(row[key] for row in rows) for key in ("ap50", "ap")}
        right, wrong = (each.sum() for each in self._shown(metric_state))
        return means | {
            "precision": ratio(right, right + wrong),
            "recall": ratio(right, metric_state["objects"].sum()),
            "map50_error": mean_of(row["ap50_error"] for row in rows),
        }

    def by_class(self, metric_state: Channel) -> dict[str, dict[str, Any]]:
        rows: dict[str, dict[str, Any]] = {}
        for index, (right, wrong) in enumerate(zip(*self._shown(metric_state), strict=True)):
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

    def _shown(self, metric_state: Channel) -> list[Tensor]:
        """Return each class's right and wrong boxes above the threshold, at an overlap of 0.5."""
        first = round(self.options.threshold * BINS)
        return [metric_state[name][:, 0, first:].sum(dim=1) for name in ("right", "wrong")]


def _unpadded(boxes: Tensor, classes: Tensor, scores: Tensor | None = None) -> Objects:
    is_real = classes != NO_CLASS
    own_scores = None if scores is None else scores[is_real]
    return Objects(boxes[is_real], classes[is_real].to(torch.long), own_scores)


TASK = Detection
