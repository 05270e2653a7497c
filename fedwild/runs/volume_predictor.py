"""Applies a trained model to volumes, and gives each mask the geometry of its input."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.data.classes import class_key
from fedwild.data.volumes.geometry import Grid, upright
from fedwild.data.volumes.scan import counts_in
from fedwild.errors import InputError
from fedwild.runs.predictor import Prediction, Predictor, flags_of
from fedwild.runs.volume_inputs import InputCase, find_cases, read_case
from fedwild.tasks.volumes.drawing import fullest_slice, masked_slice
from fedwild.tasks.volumes.task import VolumeSegmentation


class Segmented(NamedTuple):
    """What a model made of one scan."""

    prediction: Prediction
    mask: NDArray[Any]
    """It has the classes' `values`, on the `grid`."""
    margin: NDArray[Any] | None
    """The same, widened to all that a person must look at if little is to be missed."""
    grid: Grid
    """A NIfTI file's own. No NIfTI file can hold a tilted or uneven series, so that is straight."""
    header: Any
    picture: Image.Image


class VolumePredictor:
    """A trained model of volumes, ready to run."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._task = predictor, cast(VolumeSegmentation, predictor.task)
        self.values = _mask_values(self._task)
        """Of each class, in masks."""

    def find(self, paths: Sequence[Path]) -> list[InputCase]:
        """Return the scans in some files, folders, zips or manifests."""
        return find_cases(paths, len(self._task.options.windows))

    def answer(self, found: InputCase) -> Segmented | str:
        """Return the scan's mask, or its problem in words."""
        task, guard = self._task, self._predictor.guard
        if isinstance(read := read_case(found, task.options.windows), str):
            return read
        scan, volume, notes = read
        classes = (segments := self._predictor.segment(scan)).mask
        sizes = counts_in(classes) * scan.spacing.prod() / 1000
        mask, straight = self.values[classes], volume.grid.straight
        picture = masked_slice(scan, *fullest_slice(scan, mask != 0), classes, task.classes)
        grid = straight if volume.header is None else volume.grid
        prediction = {
            "path": found.path,
            "millilitres": {task.classes[each]: float(sizes[each]) for each in task.objects},
            "notes": notes,
            **flags_of(guard(self._predictor.read_scan(scan)), guard),
        }

        def placed(values: NDArray[Any]) -> NDArray[Any]:
            return straight.resampled(upright(values, straight, back=True), grid, are_labels=True)

        least = guard.decision.margin
        margin = placed(self.values[segments.objects] * segments.margin(least)) if least else None
        return Segmented(prediction, placed(mask), margin, grid, volume.header, picture)

    def with_arrays(self, paths: Sequence[Path]) -> Iterator[Prediction]:
        """Yield each prediction with its `mask`, any `margin`, and their `affine`."""
        for found in self.find(paths):
            if isinstance(result := self.answer(found), str):
                raise InputError(f"{found.path} cannot be read: {result}.")
            arrays = {"mask": result.mask, "margin": result.margin, "affine": result.grid.affine}
            yield result.prediction | arrays


def _mask_values(task: VolumeSegmentation) -> NDArray[np.unsignedinteger]:
    pairs = task.options.classes_by_value().items()
    given = {class_key(name): int(value) for value, name in pairs}
    free = (each for each in range(1, 2**16) if each not in given.values())
    values = [
        given.get(class_key(name)) or next(free) if index in task.objects else 0
        for index, name in enumerate(task.classes)
    ]
    return np.array(values, np.uint8 if max(values) < 256 else np.uint16)
