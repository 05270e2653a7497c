"""Applies a trained classifier of volumes, and its guard, to scans."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from PIL import Image

from fedwild.data.decoding import Decoded
from fedwild.errors import InputError
from fedwild.runs.predictor import Prediction, Predictor, prediction_of
from fedwild.runs.volume_inputs import InputCase, find_cases, read_case
from fedwild.tasks.volumes.drawing import fullest_slice, grey_slice
from fedwild.tasks.volumes.fitting import fitted, size_at_spacing
from fedwild.tasks.volumes.options import ScanOptions
from fedwild.tasks.volumes.reduction import reduced

SHRUNK = "it is larger than the model's field of view, and was shrunk to fit"


class Classified(NamedTuple):
    """What a model made of one scan."""

    prediction: Prediction
    picture: Image.Image
    """Its middle slice, under its label."""


class VolumeClassifier:
    """A trained classifier of volumes, ready to run."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._options = predictor, cast(ScanOptions, predictor.task.options)

    def find(self, paths: Sequence[Path]) -> list[InputCase]:
        """Return the scans in some files, folders, zips or manifests."""
        return find_cases(paths, len(self._options.windows))

    def answer(self, found: InputCase) -> Classified | str:
        """Return the scan's answer, or its problem in words."""
        if isinstance(prepared := self._prepared(found), str):
            return prepared
        decoded, notes, picture = prepared
        [(path, answer)] = self._predictor.answers([(found.path, decoded)])
        describers = self._predictor.describers()
        prediction = prediction_of(path, answer, describers) | {"notes": notes}
        return Classified(prediction, describers[0].picture(picture, answer) or picture)

    def predictions(self, paths: Sequence[Path]) -> Iterator[Prediction]:
        """Yield each scan's prediction, or raise InputError at one that cannot be read."""
        for found in self.find(paths):
            if isinstance(result := self.answer(found), str):
                raise InputError(f"{found.path} cannot be read: {result}.")
            yield result.prediction

    def _prepared(self, found: InputCase) -> tuple[Decoded, list[str], Image.Image] | str:
        options = self._options
        if isinstance(read := read_case(found, options.windows), str):
            return read
        scan = reduced(read.scan)
        is_shrunk = bool(np.greater(size_at_spacing(scan, options), options.patch).any())
        picture = grey_slice(scan, *fullest_slice(scan, None))
        values = fitted(scan, options).movedim(0, -1).numpy()
        decoded = Decoded(values, 0, *picture.size, constant=False, several_frames=False)
        return decoded, [*read.notes, *[SHRUNK] * is_shrunk], picture
