"""Takes files through the model. A file that cannot be read does not stop the others."""

from collections.abc import Iterator, Sequence

from PIL import Image

from fedwild.adaptation import Pixels, sample_rows
from fedwild.data.decoding import Decoded, read_upright
from fedwild.data.files import Unreadable
from fedwild.data.scoring import InputFile
from fedwild.drawing import draw_cloud
from fedwild.errors import FedWildError, InputError
from fedwild.runs.describers.contract import Answer, Describer
from fedwild.runs.predictions import Prediction, prediction_of
from fedwild.runs.predictor import Predictor
from fedwild.tasks.cards import Need
from fedwild.text import printable
from fedwild_cli.predicting.folder import ResultFolder

CLOUD_PICTURE_SIZE = 512


class Job:
    """The predictions on some files."""

    def __init__(
        self, predictor: Predictor, describers: Sequence[Describer], out: ResultFolder | None
    ) -> None:
        self._predictor, self._describers, self._out = predictor, describers, out
        self._unreadable: list[str] = []

    def predictions(self, inputs: Sequence[InputFile]) -> Iterator[Prediction]:
        """Yield each readable file's prediction, once its results are in the folder."""
        for file, answer in self._predictor.adapted_to(self._sample(inputs)).answers(
            self._decoded(inputs)
        ):
            prediction = prediction_of(file.path, answer, self._describers)
            if self._out:
                self._out.add(prediction, answer, self._canvas(file, answer), self._describers)
            yield prediction

    def require_all_read(self) -> None:
        """Raise InputError if some files had no prediction."""
        if self._unreadable:
            heading = "These files could not be read, and have no prediction. Replace them."
            raise InputError("\n".join([heading, *map(printable, self._unreadable)]))

    def _sample(self, inputs: Sequence[InputFile]) -> Iterator[Pixels]:
        reader, options = self._predictor.reader, self._predictor.options
        for _, files, name in (inputs[row] for row in sample_rows(len(inputs))):
            if not isinstance(decoded := reader.decode_input(files, name, options), str):
                yield decoded.pixels

    def _decoded(self, inputs: Sequence[InputFile]) -> Iterator[tuple[InputFile, Decoded]]:
        reader, options = self._predictor.reader, self._predictor.options
        for file in inputs:
            if isinstance(decoded := reader.decode_input(file.files, file.name, options), str):
                self._unreadable.append(f"{file.path}: {decoded}")
            else:
                yield file, decoded

    def _canvas(self, file: InputFile, answer: Answer) -> Image.Image:
        """An image is read a second time, so that a batch of large ones is never held."""
        if Need.IMAGES not in self._predictor.task.options.meets():
            return draw_cloud(answer.pixels, CLOUD_PICTURE_SIZE)
        try:
            return read_upright(file.files, file.name, self._predictor.options)[0]
        except Unreadable as error:
            raise FedWildError(f"{file.path} changed while in use: {error}. Try again.") from None
