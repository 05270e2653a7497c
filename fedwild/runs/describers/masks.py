"""A class for each pixel."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data.listing import some_of
from fedwild.drawing import class_colour, draw
from fedwild.runs.describers.contract import Answer, Describer, Fields, Row
from fedwild.text import percent

MOST_IN_PALETTE = 255
"""Index 255 is left alone, since masks use it for pixels of no class."""


class Masks(Describer):
    """Each of the file's pixels takes the class of the model's pixel that its centre lies in."""

    keys = ("pixel_classes",)

    @property
    def name(self) -> str:
        return "masks"

    def fields(self, answer: Answer) -> Fields:
        # Weighing the model's pixels gives the large mask's shares without making it.
        heights, widths = (np.bincount(own, minlength=self.shape[0]) for own in self._cells(answer))
        areas = np.outer(heights, widths)
        mask, classes = answer.predicted[self.key], self.task.classes
        shares = np.bincount(mask.ravel(), areas.ravel(), len(classes)) / areas.sum()
        return {"shares": dict(zip(classes, shares.tolist(), strict=True))}

    def arrays(self, answer: Answer) -> dict[str, NDArray[Any]]:
        dtype = np.uint8 if len(self.task.classes) <= MOST_IN_PALETTE else np.uint16
        rows, columns = self._cells(answer)
        return {"mask": answer.predicted[self.key].astype(dtype)[rows][:, columns]}

    def files(self, answer: Answer) -> dict[str, Image.Image | NDArray[Any]]:
        mask = Image.fromarray(self.arrays(answer)["mask"])
        if mask.mode == "L":
            mask.putpalette([value for index in range(256) for value in class_colour(index)])
        return {self.name: mask}

    def picture(self, image: Image.Image, answer: Answer) -> Image.Image:
        return draw(image, {self.key: answer.predicted[self.key]}, self.task.classes)

    def cells(self, prediction: Fields) -> dict[str, str]:
        ranked = sorted(prediction["shares"].items(), key=lambda each: -each[1])
        return {"Pixels": some_of(f"{name} {percent(share)}" for name, share in ranked if share)}

    def columns(self) -> list[str]:
        return [f"share_{name}" for name in self.task.classes]

    def rows(self, prediction: Fields) -> list[Row]:
        return [dict(zip(self.columns(), prediction["shares"].values(), strict=True))]

    def _cells(self, answer: Answer) -> list[NDArray[np.int64]]:
        """Return the model's row for each of the file's rows, and likewise for columns."""
        return [
            (2 * np.arange(length) + 1) * self.shape[0] // (2 * length)
            for length in (answer.height, answer.width)
        ]


DESCRIBER = Masks
