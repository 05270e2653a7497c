"""One class for the whole image or point cloud."""

from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from fedwild.tasks.describer import Answer, Describer, Fields, Row, joined_names
from fedwild.tasks.drawing import draw
from fedwild.text import percent


class LabelsDescriber(Describer):
    """Classes come in order of probability. Without thresholds there is no prediction set."""

    keys = ("probabilities",)
    is_spatial = False

    @classmethod
    def takes(cls, key: str, values: Tensor) -> bool:
        # A task without labels has probabilities too, of no class.
        return super().takes(key, values) and values.shape[1] > 0

    def fields(self, answer: Answer) -> Fields:
        probabilities = self._ranked(answer.verdict.probabilities, answer)
        is_chosen = self._ranked(answer.verdict.prediction_set, answer)
        chosen = [name for name, is_in in is_chosen.items() if is_in]
        return {
            "label": next(iter(probabilities)),
            "probabilities": probabilities,
            "prediction_set": chosen if answer.guard.is_calibrated else None,
        }

    def last_fields(self, answer: Answer) -> Fields:
        if not answer.has_draws:
            return {}
        variance = self._ranked(answer.verdict.variance, answer)
        return {"variance": variance, "epistemic": float(answer.verdict.epistemic)}

    def picture(self, image: Image.Image, answer: Answer) -> Image.Image:
        """Frame the whole image, as one object."""
        score, index = answer.verdict.probabilities.max(dim=0, keepdim=True)
        frame = {"box_classes": index.numpy(), "box_scores": score.numpy()}
        return draw(image, frame | {"boxes": np.array([[0, 0, 1, 1]])}, self.task.classes)

    def cells(self, prediction: Fields) -> dict[str, str]:
        label = prediction["label"]
        return {"Label": label, "Probability": percent(prediction["probabilities"][label])}

    def doubt(self, prediction: Fields) -> str:
        chosen = prediction["prediction_set"]
        return f"could be {' or '.join(chosen)}" if chosen else "no class is likely enough"

    def columns(self) -> list[str]:
        return ["label", "probability", "prediction_set"]

    def last_columns(self) -> list[str]:
        return ["epistemic", *(f"probability_{name}" for name in self.task.classes)]

    def rows(self, prediction: Fields) -> list[Row]:
        return [
            {
                "label": prediction["label"],
                "probability": prediction["probabilities"][prediction["label"]],
                "prediction_set": joined_names(prediction["prediction_set"] or ()),
                "epistemic": prediction.get("epistemic"),
                **{f"probability_{name}": p for name, p in prediction["probabilities"].items()},
            }
        ]

    def _ranked(self, values: Tensor, answer: Answer) -> dict[str, Any]:
        order = answer.verdict.probabilities.argsort(descending=True, stable=True).tolist()
        listed = values.tolist()
        return {self.task.classes[index]: listed[index] for index in order}
