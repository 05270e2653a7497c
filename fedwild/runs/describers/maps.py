"""One number or a few at each pixel: depth, normals, edges and the like."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data.annotations import MAP_CHANNELS
from fedwild.drawing import draw_map
from fedwild.runs.describers.contract import Answer, Describer, Fields, Row

STATISTICS = ("min", "mean", "max")


class Maps(Describer):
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


DESCRIBER = Maps
