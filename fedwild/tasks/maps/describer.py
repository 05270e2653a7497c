"""A model's masks and maps, at the file's own size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data.annotations import MAP_CHANNELS
from fedwild.data.listing import some_of
from fedwild.tasks.describer import Answer, Describer, Fields, Row
from fedwild.tasks.maps.drawing import draw_map, draw_mask
from fedwild.tasks.palette import class_colour
from fedwild.text import percent

MOST_IN_PALETTE = 255
"""Index 255 is left alone, since masks use it for pixels of no class."""

STATISTICS = ("min", "mean", "max")


class MasksDescriber(Describer):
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
        draw_mask(canvas := image.convert("RGB"), answer.predicted[self.key], self.task.classes)
        return canvas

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


class MapsDescriber(Describer):
    """Its summary is of the map at the model's size: a number, or a list with one per channel."""

    keys = (*MAP_CHANNELS, "autoencoder")

    def fields(self, answer: Answer) -> Fields:
        values = answer.predicted[self.key].astype(float)
        summary = {name: getattr(values, name)(axis=(0, 1)).squeeze() for name in STATISTICS}
        return {f"{self.key}_summary": {name: each.tolist() for name, each in summary.items()}}

    def arrays(self, answer: Answer) -> dict[str, NDArray[Any]]:
        size, small = (answer.width, answer.height), answer.predicted[self.key]
        values = np.empty((answer.height, answer.width, self.shape[-1]), np.float32)
        for channel in range(self.shape[-1]):
            plane = Image.fromarray(small[..., channel])
            values[..., channel] = np.asarray(plane.resize(size, Image.Resampling.BILINEAR))
        if self.key == "normals":  # Blending directions shortens them.
            values /= np.linalg.norm(values, axis=-1, keepdims=True).clip(1e-12)
        return {self.key: values[..., 0] if self.shape[-1] == 1 else values}

    def picture(self, image: Image.Image, answer: Answer) -> Image.Image:
        drawn = draw_map(self.key, answer.predicted[self.key])
        return drawn.resize(image.size, Image.Resampling.BILINEAR)

    def cells(self, prediction: Fields) -> dict[str, str]:
        means = np.ravel(prediction[f"{self.key}_summary"]["mean"])
        return {f"Mean {self.key}": " ".join(f"{mean:.2f}" for mean in means)}

    def columns(self) -> list[str]:
        channels = [f"_{index}" for index in range(self.shape[-1])] if self.shape[-1] > 1 else [""]
        return [f"{self.key}_{name}{channel}" for name in STATISTICS for channel in channels]

    def rows(self, prediction: Fields) -> list[Row]:
        values = np.ravel([*prediction[f"{self.key}_summary"].values()]).tolist()
        return [dict(zip(self.columns(), values, strict=True))]
