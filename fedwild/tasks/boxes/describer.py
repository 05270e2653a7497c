"""The objects that a detector found."""

from collections import Counter

import numpy as np
from PIL import Image

from fedwild.data.annotations import NO_CLASS, Annotations
from fedwild.tasks.boxes.drawing import draw_boxes, draw_margin
from fedwild.tasks.describer import Answer, Describer, Fields, Row

CORNERS = ("x1", "y1", "x2", "y2")


class BoxesDescriber(Describer):
    """Those from the options' threshold up, the most confident first."""

    keys = ("boxes",)

    def fields(self, answer: Answer) -> Fields:
        threshold, margin = self.task.options.threshold, answer.guard.decision.margin
        boxes = self._listed(answer, min(threshold, margin or 1))
        shown = [each for each in boxes if each["score"] >= threshold]
        return {"boxes": shown} | ({"margin_boxes": boxes[len(shown) :]} if margin else {})

    def picture(self, image: Image.Image, answer: Answer) -> Image.Image:
        threshold, canvas = self.task.options.threshold, image.convert("RGB")
        if margin := answer.guard.decision.margin:
            draw_margin(canvas, self._from(answer, margin))
        draw_boxes(canvas, self._from(answer, threshold), self.task.classes)
        return canvas

    def cells(self, prediction: Fields) -> dict[str, str]:
        titles = {"boxes": "Objects", "margin_boxes": "Also in the margin"}
        return {titles[key]: _tally(prediction[key]) for key in titles if key in prediction}

    def columns(self) -> list[str]:
        return ["label", "score", *CORNERS]

    def rows(self, prediction: Fields) -> list[Row]:
        return [
            dict(zip(self.columns(), [each["label"], each["score"], *each["box"]], strict=True))
            for each in prediction["boxes"]
        ]

    def _listed(self, answer: Answer, threshold: float) -> list[Fields]:
        own = self._from(answer, threshold)
        corners = (own["boxes"] * np.tile([answer.width, answer.height], 2)).round(2).tolist()
        found = zip(own["box_classes"], own["box_scores"].tolist(), corners, strict=True)
        return [
            {"label": self.task.classes[index], "score": score, "box": box}
            for index, score, box in found
        ]

    def _from(self, answer: Answer, threshold: float) -> Annotations:
        found = {key: answer.predicted[key] for key in ("boxes", "box_classes", "box_scores")}
        is_shown = found["box_scores"].astype(float) >= threshold
        is_shown &= found["box_classes"] != NO_CLASS
        return {key: each[is_shown] for key, each in found.items()}


def _tally(boxes: list[Fields]) -> str:
    counts = Counter(box["label"] for box in boxes).most_common()
    return ", ".join(f"{name} x{count}" for name, count in counts) or "none"
