"""What a model said of one image, and how a task puts that into words, numbers and pictures.

Each prediction has these keys, by task. Places are in pixels of the upright file, from its top left
corner.

- `classification`, `classification3d` and `pointcloud` give `label`, `probabilities` and
  `prediction_set`.
- `multilabel` gives `labels`, which are the findings that it names, and `probabilities`.
- `regression` gives `value`, and `interval` as `[low, high]`, which is made to hold 90% of values.
- `detection` gives `boxes`, the surest first, each with `label`, `score`, and `box` as
  `[x1, y1, x2, y2]`. Boxes are given from the run's confidence threshold, or from `--threshold`.
  FCOS keeps none below 0.1. A calibrated model adds `margin_boxes`, the less sure ones that a
  person must also look at if few objects are to be missed.
- `pose` gives `joints` by name, each with `x`, `y` and `score`. It takes the whole image for one
  person, and places every joint. If it trained on COCO or MPII, crop as training did: a square
  around the person, of 1.25 times their longer side.
- `segmentation` gives `shares`, each class's share of the pixels.
- `depth` and the other maps give a key such as `depth_summary`, with `min`, `mean` and `max`, which
  are lists if the map has several channels. `multitask` gives the keys of each target.
- `face`, `reid` and `representation` give `embedding`, of length 1, so a dot product is a cosine.
- A plug-in's task gives `outputs`, the model's numbers as the task's loss takes them.

A model with an operating point adds `positive` and `positive_probability`. With `mc_dropout` or
`deep_ensemble`, `variance` is each probability's variance over the passes or members, and
`epistemic` is H(mean p) − mean H(p) in nats.

Maps and the probabilities of masks are predicted at `data.image_size`, and enlarged bilinearly to
the file's size. A map's summary is from before that.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from fedwild.training.task import Task
from fedwild.trust.guard import Guard, Verdict

Fields = dict[str, Any]
Row = dict[str, str | float | None]
"""Some cells of a CSV file, by column."""

NUMBERS_SHOWN = 6


class Answer(NamedTuple):
    """One image's row of the task's predictions and of the guard's verdict."""

    predicted: dict[str, NDArray[Any]]
    pixels: NDArray[np.uint8]
    """As the model saw them."""
    width: int
    """Of the upright file, like `height`."""
    height: int
    verdict: Verdict
    guard: Guard
    has_draws: bool


@dataclass(frozen=True)
class Describer:
    """Describes the prediction under one key, and any that go with it."""

    key: str
    task: Task[Any]
    shape: tuple[int, ...]
    """Of one image's prediction under the key."""

    keys: ClassVar[tuple[str, ...]]
    is_spatial: ClassVar[bool] = True
    """It says where things are, so it is wrong for an image whose pixels have moved."""

    @classmethod
    def takes(cls, key: str, values: Tensor) -> bool:
        """Say whether it describes a batch's predictions under this key."""
        return key in cls.keys

    @property
    def name(self) -> str:
        """The folder of its files."""
        return self.key

    def fields(self, answer: Answer) -> Fields:
        """Return its part of the line of JSON."""
        raise NotImplementedError

    def last_fields(self, answer: Answer) -> Fields:
        """Return its part that follows the flags."""
        return {}

    def arrays(self, answer: Answer) -> dict[str, NDArray[Any]]:
        """Return what is too large for a line, at the file's own size."""
        return {}

    def files(self, answer: Answer) -> dict[str, Image.Image | NDArray[Any]]:
        """Return its raw results by folder, to be saved as PNG or as .npy."""
        return dict(self.arrays(answer))

    def picture(self, image: Image.Image, answer: Answer) -> Image.Image | None:
        """Return the prediction drawn on the upright image, if it can be drawn."""
        return None

    def cells(self, prediction: Fields) -> dict[str, str]:
        """Return its part of the table for people, by heading."""
        raise NotImplementedError

    def doubt(self, prediction: Fields) -> str | None:
        """Say why a familiar image needs review, if it is the cause."""
        return None

    def columns(self) -> list[str]:
        """Return its CSV columns."""
        raise NotImplementedError

    def last_columns(self) -> list[str]:
        """Return its CSV columns that follow the flags."""
        return []

    def rows(self, prediction: Fields) -> list[Row]:
        """Return its part of the image's CSV rows, of which there may be none."""
        raise NotImplementedError


def joined_names(names: Iterable[str]) -> str:
    """Return names in one cell, from which they can be told apart again."""
    return "|".join(name.replace("\\", "\\\\").replace("|", "\\|") for name in names)


class PositiveDescriber(Describer):
    """The operating point's answer."""

    keys = ("positive",)
    is_spatial = False

    def fields(self, answer: Answer) -> Fields:
        probability = float(answer.predicted["positive_probability"])
        return {"positive": bool(answer.predicted["positive"]), "positive_probability": probability}

    def cells(self, prediction: Fields) -> dict[str, str]:
        answer, probability = prediction["positive"], prediction["positive_probability"]
        return {"Positive": f"{'yes' if answer else 'no'}, at {probability:.1%}"}

    def columns(self) -> list[str]:
        return ["positive", "positive_probability"]

    def rows(self, prediction: Fields) -> list[Row]:
        return [{name: prediction[name] for name in self.columns()}]


class NumbersDescriber(Describer):
    """They are the model's own outputs, as the task's loss takes them."""

    keys = ("outputs",)
    is_spatial = False

    def fields(self, answer: Answer) -> Fields:
        return {self.key: answer.predicted[self.key].tolist()}

    def cells(self, prediction: Fields) -> dict[str, str]:
        shown = " ".join(f"{each:.4g}" for each in prediction[self.key][:NUMBERS_SHOWN])
        return {"Outputs": shown + " ..." * (self.shape[0] > NUMBERS_SHOWN)}

    def columns(self) -> list[str]:
        return [f"output_{index}" for index in range(self.shape[0])]

    def rows(self, prediction: Fields) -> list[Row]:
        return [dict(zip(self.columns(), prediction[self.key], strict=True))]
