"""Scores images of boxes or masks one by one, and chooses what does that for any task."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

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
        return VolumeCases(task, probe, examples)
    if Need.OBJECTS not in task.options.meets() or not isinstance(examples, CachedExamples):
        return None
    return (BoxCases if isinstance(task, Detection) else MaskCases)(probe, guard, task, examples)


class ImageCases(Cases):
    """Notes each image as the task scores it."""

    def __init__(self, probe: Probe, guard: Guard, task: Task[Any], images: CachedExamples) -> None:
        self._task, self._images, is_boxed = task, images, isinstance(task, Detection)
        objects = range(len(task.classes)) if is_boxed else MaskScores(task.classes).objects
        super().__init__(task.classes, objects)
        self._entries = enumerate(images.entries())
        self.scored = score(probe, guard, task, images, self._watch)

    def _watch(self, predictions: Predictions, batch: Batch) -> None:
        for row, figures in enumerate(figures_of(self._task, predictions, batch)):
            index, entry = next(self._entries)
            own = {key: each[row].cpu().numpy() for key, each in predictions.items()}
            self.note(entry.path, *figures, partial(self._panels, index, own))

    def _panels(self, index: int, predicted: Annotations) -> list[Image.Image]:
        rows, task = np.array([index]), self._task
        size = fitted(self._images.sizes(rows)[0], SIDE)
        image = shown(self._images.pixels(rows)[0]).resize(size, Image.Resampling.BILINEAR)
        truth: Annotations = {
            name: each[0] for name, each in self._images.annotations(rows).items()
        }
        said = as_drawn(predicted, task)
        return [image, *(draw(image, each, task.classes) for each in (truth, said))]


class MaskCases(ImageCases):
    """Distances and sizes are in the file's own pixels."""

    columns = ("dice", "hd95_px", "mean_distance_px", "true_pixels", "predicted_pixels")


class BoxCases(ImageCases):
    """Boxes count from the run's threshold, and are right at an overlap of 0.5."""

    columns = ("objects", "found", "missed", "false")
    score_name = "F1"


def figures_of(task: Task[Any], predictions: Predictions, batch: Batch) -> Iterator[Figures]:
    """Yield each image's Dice or F1, and its `columns` by class."""
    for row in (slice(at, at + 1) for at in range(len(batch.labels))):
        own, image = {key: each[row].cpu() for key, each in predictions.items()}, batch.rows(row)
        yield (
            _of_boxes(task, own, image)
            if isinstance(task, Detection)
            else _of_mask(task, own, image)
        )


def _of_mask(task: Task[Any], predictions: Predictions, image: Batch) -> Figures:
    [truth], scores = true_masks(image), MaskScores(task.classes)
    case = scores.case(likeliest(predictions["pixel_scores"][0], truth.shape), truth, np.ones(2))
    return case.dice, case.by_class(scores.objects, 1)


def _of_boxes(task: Detection, predictions: Predictions, image: Batch) -> Figures:
    state = task.metric_state([(predictions, image)])
    objects, (right, wrong) = state["objects"], task.shown(state)
    counts = torch.stack([objects, right, objects - right, wrong], dim=1).long().tolist()
    rows = {index: own for index, own in enumerate(counts) if any(own)}
    return ratio(2 * right.sum(), (objects + right + wrong).sum()), rows or {0: counts[0]}
