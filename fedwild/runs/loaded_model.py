"""A finished run's model, as a Python program asks it about images."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.adaptation import sample_rows
from fedwild.data.arrays import as_image, as_measurements, holds_measurements
from fedwild.data.decoding import Decoded, decode, to_input
from fedwild.data.files import Unreadable
from fedwild.data.options import InputSpec
from fedwild.data.raster import Picture
from fedwild.data.scoring import find_inputs
from fedwild.errors import InputError
from fedwild.runs.folder import RunFolder
from fedwild.runs.predictor import Prediction, Predictor, prediction_of
from fedwild.runs.trained_model import TrainedModel
from fedwild.runs.volume_classifier import VolumeClassifier
from fedwild.runs.volume_predictor import VolumePredictor
from fedwild.tasks.clouds.shape import Shape, to_model_points

Source = str | os.PathLike[str] | Image.Image | NDArray[Any]
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


class LoadedModel:
    """A finished run's model and guard. Threads may share it."""

    def __init__(self, run: str | os.PathLike[str], adapt: str | None = None) -> None:
        trained = TrainedModel.load(RunFolder(Path(run)))
        self.task, self.classes = trained.config.task, list(trained.classes)
        self._options, self._predictor = trained.config.data, Predictor(trained, adapt)
        self._input = trained.config.input_spec

    def predict(
        self, inputs: Source | Iterable[Source], *, threshold: float | None = None
    ) -> list[Prediction]:
        """Return a dict for each input, in order, like the lines of `predict --format jsonl`.

        Give one or several of: the path of an image, a folder or a zip; a PIL image; an array
        shaped (height, width) or (height, width, 1, 3 or 4), or a batch of the latter. Arrays are
        RGB, of uint8, of floats in [0, 1], or of grey uint16. If the run set `data.bands` or
        `data.intensity_range`, they hold what its files held. A model of point clouds takes paths,
        and arrays shaped (points, 3) or batches of them. `path` is None unless there is one.

        Masks and maps are added as arrays of the image's own size. `threshold` is the confidence
        from which a detector's boxes are given. A model of volumes takes only paths, and adds
        `notes`. If it segments them, it adds each `mask` and `margin` with their `affine`.
        """
        if self._input.is_volume:
            self._predictor.describers(threshold)  # It refuses one.
            if self._predictor.gives_labels:
                return list(VolumeClassifier(self._predictor).predictions(_paths_in(inputs)))
            return list(VolumePredictor(self._predictor).with_arrays(_paths_in(inputs)))
        predictor, decoded = self._predictor, self._decoded(inputs)
        if predictor.adaptation:
            held = list(decoded)
            decoded, sample = iter(held), (held[row][1].pixels for row in sample_rows(len(held)))
            predictor = predictor.adapted_to(sample)
        describers = predictor.describers(threshold)
        return [
            prediction_of(path, answer, describers)
            | {key: array for each in describers for key, array in each.arrays(answer).items()}
            for path, answer in predictor.answers(decoded)
        ]

    def _decoded(self, source: object) -> Iterator[tuple[str | None, Decoded]]:
        if isinstance(source, str | os.PathLike):
            yield from self._files_at(Path(source))
        elif isinstance(source, Image.Image):
            if self._input.is_points:
                raise InputError("The model takes point clouds. Give paths or (points, 3) arrays.")
            yield None, self._as_if_from_a_file(source)
        elif hasattr(source, "__array__") and _holds_numbers(array := np.asarray(source)):
            yield from ((None, each) for each in self._in_array(array))
        elif isinstance(source, Iterable) and not isinstance(source, bytes):
            for each in source:
                yield from self._decoded(each)
        else:
            raise InputError(
                f"Cannot predict on {type(source).__name__}. Give paths, PIL images or arrays."
            )

    def _files_at(self, location: Path) -> Iterator[tuple[str, Decoded]]:
        reader = self._predictor.reader
        for file in find_inputs([location], reader):
            if isinstance(decoded := file.decoded(reader, self._options), str):
                raise InputError(f"{file.path} cannot be read: {decoded}. Replace it.")
            yield file.path, decoded

    def _in_array(self, array: NDArray[Any]) -> Iterator[Decoded]:
        if not self._input.is_points:
            for each in array if array.ndim == 4 else [array]:
                if holds_measurements(each, self._input):
                    yield self._measured(each)
                else:
                    yield self._as_if_from_a_file(as_image(each))
        else:
            for each in array if array.ndim == 3 else [array]:
                yield _as_cloud(each, self._input)

    def _measured(self, array: NDArray[Any]) -> Decoded:
        try:
            return to_input(Picture(as_measurements(array)), self._input)
        except Unreadable as error:
            raise InputError(f"An array of shape {array.shape} cannot be used: {error}.") from None

    def _as_if_from_a_file(self, image: Image.Image) -> Decoded:
        """Use the decoder that training used, so that depth, alpha and rotation are met alike."""
        file = io.BytesIO()
        try:
            if image.mode.startswith(("I", "F")):
                image.save(file, "TIFF", exif=image.getexif())
            else:
                plain = image if image.mode in PNG_MODES else image.convert("RGB")
                plain.save(file, "PNG", exif=image.getexif(), compress_level=0)
            file.seek(0)
            return decode(file, self._input)
        except (OSError, ValueError, Unreadable) as error:
            raise InputError(f"An image cannot be read: {error}. Replace it.") from None


def _paths_in(source: object) -> list[Path]:
    paths = [*source] if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    if not all(isinstance(each, str | os.PathLike) for each in paths):
        raise InputError("The model takes volumes, which need their geometry. Give their paths.")
    return [Path(str(each)) for each in paths]


def _holds_numbers(array: NDArray[Any]) -> bool:
    return array.dtype.kind not in "OU"


def _as_cloud(array: NDArray[Any], spec: InputSpec) -> Decoded:
    if array.shape[1:] != (3,) or array.dtype.kind not in "fiu":
        raise InputError(
            f"An array of {array.dtype} shaped {array.shape} is not a point cloud. Give real "
            "numbers shaped (points, 3)."
        )
    try:
        return to_model_points(Shape(array.astype(np.float64)), spec)
    except Unreadable as error:
        raise InputError(f"A point cloud cannot be used: {error}. Replace it.") from None
