"""Scores images of boxes or masks one by one, and chooses what does that for any task."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from PIL import Image

from fedwild.config.schema import Need
from fedwild.data.annotations import Annotations
from fedwild.data.contract import Examples
from fedwild.data.decoding import shown
from fedwild.data.domain import CachedExamples
from fedwild.tasks.boxes.task import Detection
from fedwild.tasks.cases import SIDE, Cases
from fedwild.tasks.drawing import draw
from fedwild.tasks.maps.mask_scores import MaskScores
from fedwild.tasks.maps.masks import likeliest, true_masks
from fedwild.tasks.samples import as_drawn, fitted
from fedwild.tasks.volumes.cases import VolumeCases
from fedwild.tasks.volumes.task import VolumeSegmentation
from fedwild.training.task import Batch, Predictions, Task, ratio
from fedwild.trust.guard import Guard
from fedwild.trust.readings import Probe
from fedwild.trust.scoring import score

Figures = tuple[float | None, dict[int, Sequence[float | None]]]


def cases_of(probe: Probe, guard: Guard, task: Task[Any], examples: Examples) -> Cases | None:
    """Return the examples' scores one by one, if they are of objects in named files."""
    if isinstance(task, VolumeSegmentation):
        return VolumeCases(task, probe.network, examples)
    if Need.OBJECTS not in task.options.meets() or not isinstance(examples, CachedExamples):
        return None
    return (BoxCases if isinstance(task, Detection) else MaskCases)(probe, guard, task, examples)


class ImageCases(Cases):
    """Notes each image as the task scores it."""

    def __init__(self, probe: Probe, guard: Guard, task: Task[Any], images: CachedExamples) -> None:
        self._task, self._images, self._scores = task, images, MaskScores(task.classes)
        boxed = range(len(task.classes))
        super().__init__(
            task.classes, boxed if isinstance(task, Detection) else self._scores.objects
        )
        self._entries = enumerate(images.entries())
        self.scored = score(probe, guard, task, images, self._watch)

    def figures(self, predictions: Predictions, image: Batch) -> Figures:
        """Return the score of a batch of one image, and its `columns` by class."""
        raise NotImplementedError

    def _watch(self, predictions: Predictions, batch: Batch) -> None:
        for row in (slice(at, at + 1) for at in range(len(batch.labels))):
            own, (index, entry) = (
                {k: v[row].cpu() for k, v in predictions.items()},
                next(self._entries),
            )
            panels = partial(self._panels, index, own)
            self.note(entry.path, *self.figures(own, batch.rows(row)), panels)

    def _panels(self, index: int, predictions: Predictions) -> list[Image.Image]:
        rows, task = np.array([index]), self._task
        size = fitted(self._images.sizes(rows)[0], SIDE)
        image = shown(self._images.pixels(rows)[0]).resize(size, Image.Resampling.BILINEAR)
        truth: Annotations = {
            name: each[0] for name, each in self._images.annotations(rows).items()
        }
        said = as_drawn({name: each[0].numpy() for name, each in predictions.items()}, task)
        return [image, *(draw(image, each, task.classes) for each in (truth, said))]


class MaskCases(ImageCases):
    """Distances and sizes are in the file's own pixels."""

    columns = ("dice", "hd95_px", "mean_distance_px", "true_pixels", "predicted_pixels")

    def figures(self, predictions: Predictions, image: Batch) -> Figures:
        [truth] = true_masks(image)
        said = likeliest(predictions["pixel_scores"][0], truth.shape)
        case = self._scores.case(said, truth, np.ones(2))
        return case.dice, case.by_class(self._objects, 1)


class BoxCases(ImageCases):
    """Boxes count from the run's threshold, and are right at an overlap of 0.5."""

    columns = ("objects", "found", "missed", "false")
    score_name = "F1"

    def figures(self, predictions: Predictions, image: Batch) -> Figures:
        state = self._task.metric_state([(predictions, image)])
        objects, (right, wrong) = state["objects"], cast(Detection, self._task).shown(state)
        counts = torch.stack([objects, right, objects - right, wrong], dim=1).long().tolist()
        rows = {index: own for index, own in enumerate(counts) if any(own)}
        return ratio(2 * right.sum(), (objects + right + wrong).sum()), rows or {0: counts[0]}
