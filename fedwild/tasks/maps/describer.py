"""A model's masks and maps, at the file's own size."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from fedwild.data.annotations import MAP_CHANNELS
from fedwild.data.classes import class_key, is_background
from fedwild.data.listing import some_of
from fedwild.tasks.describer import Answer, Describer, Fields, Row
from fedwild.tasks.maps.drawing import draw_map, draw_mask
from fedwild.tasks.maps.masks import enlarged, likeliest
from fedwild.tasks.palette import class_colour
from fedwild.text import percent

MOST_IN_PALETTE = 255
"""Index 255 is left alone, since masks use it for pixels of no class."""

STATISTICS = ("min", "mean", "max")


class MasksDescriber(Describer):
    """It gives each pixel's likeliest class and, once calibrated, each class's margin."""

    keys = ("pixel_scores",)

    @property
    def name(self) -> str:
        return "masks"

    def fields(self, answer: Answer) -> Fields:
        counts, classes = np.zeros(len(self.task.classes)), self.task.classes
        for _, strip in enlarged(*self._scores(answer)):
            counts += strip.max(dim=0).indices.flatten().bincount(minlength=len(classes)).numpy()
        return {"shares": dict(zip(classes, (counts / counts.sum()).tolist(), strict=True))}

    def arrays(self, answer: Answer) -> dict[str, NDArray[Any]]:
        margins = {self.task.classes[index]: each for index, each in self._margins(answer)}
        if answer.guard.decision.margin is None:
            return {"mask": self._mask(answer)}
        blank = np.zeros((answer.height, answer.width), bool)
        stacked = np.stack([margins.get(name, blank) for name in self.task.classes])
        return {"mask": self._mask(answer), "margins": stacked}

    def files(self, answer: Answer) -> dict[str, Image.Image | NDArray[Any]]:
        mask = Image.fromarray(indices := self._mask(answer))
        if mask.mode == "L":
            mask.putpalette([value for index in range(256) for value in class_colour(index)])
        margins = {f"margins/{index}": Image.fromarray(e) for index, e in self._margins(answer)}
        values = self._own_values()
        own = {} if values is None else {"own_masks": Image.fromarray(values[indices])}
        return {self.name: mask, **own, **margins}

    def picture(self, image: Image.Image, answer: Answer) -> Image.Image:
        draw_mask(canvas := image.convert("RGB"), self._mask(answer), self.task.classes)
        return canvas

    def cells(self, prediction: Fields) -> dict[str, str]:
        ranked = sorted(prediction["shares"].items(), key=lambda each: -each[1])
        return {"Pixels": some_of(f"{name} {percent(share)}" for name, share in ranked if share)}

    def columns(self) -> list[str]:
        return [f"share_{name}" for name in self.task.classes]

    def rows(self, prediction: Fields) -> list[Row]:
        return [dict(zip(self.columns(), prediction["shares"].values(), strict=True))]

    def _own_values(self) -> NDArray[Any] | None:
        """Return each class's value or colour in the sites' masks, unless they had just indices."""
        pairs = self.task.options.classes_by_value().items()
        given = {class_key(name): code for code, name in pairs}
        codes = [given.get(class_key(name), "") for name in self.task.classes]
        if not all(codes) or codes == [*map(str, range(len(codes)))]:
            return None
        if all(map(str.isdigit, codes)):
            values = np.array(codes, int).clip(max=2**16 - 1)
            return values.astype(np.min_scalar_type(values.max()))
        colours = [[int(e) % 256] * 3 if e.isdigit() else [*bytes.fromhex(e[1:])] for e in codes]
        return np.array(colours, np.uint8)

    def _scores(self, answer: Answer) -> tuple[Tensor, tuple[int, int]]:
        return torch.from_numpy(answer.predicted[self.key]), (answer.height, answer.width)

    def _mask(self, answer: Answer) -> NDArray[Any]:
        dtype = np.uint8 if len(self.task.classes) <= MOST_IN_PALETTE else np.uint16
        return likeliest(*self._scores(answer)).astype(dtype)

    def _margins(self, answer: Answer) -> Iterator[tuple[int, NDArray[np.bool_]]]:
        """Yield those of the classes, other than the background, that reach the threshold."""
        (scores, shape), threshold = self._scores(answer), answer.guard.decision.margin
        for index, name in enumerate(self.task.classes):
            if threshold and not is_background(name) and scores[index].max() >= threshold:
                strips = enlarged(scores[index : index + 1], shape)
                yield index, torch.cat([each[0] >= threshold for _, each in strips]).numpy()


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
