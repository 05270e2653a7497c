"""Predicts on many files, and writes the results as they come.

Inputs are files, folders, zips, or manifests, which need no labels. If some files cannot be read,
the command predicts on the rest, names those files, and exits with 2.

Each line of JSON has `path`, the task's keys, and the flags `ood_score`, `is_ood`, `needs_review`
and `shift`. A flag is `null` if the run lacks the detector or the threshold that it needs.

CSV has a row for each input, or for each box or joint. An image without boxes has a row too. It has
a column `probability_NAME` for each class or finding. A set is joined with `|`, and a `|` or a
backslash in a name gets a backslash before it. Text that a spreadsheet would run gets a leading
apostrophe.

`--out` writes these files. `NAME` is the input's name without its suffix. Characters that some
disks or shells misread become `_`, and later inputs of the same name get `NAME~2`, `NAME~3` and so
on.

| File | Holds |
|---|---|
| `predictions.jsonl` | The lines of JSON, each with the `files` that were written for it |
| `pictures/KIND/NAME.png` | The prediction, drawn at the image's own size |
| `masks/NAME.png` | A palette image of class indices, or 16-bit grey above 255 classes |
| `own_masks/NAME.png` | The same in the values or colours of the training masks, if those differ |
| `margins/INDEX/NAME.png` | The pixels where that class cannot be ruled out, if there are any |
| `masks/NAME.nii.gz`, `margins/NAME.nii.gz` | A volume's mask and any margin, with its geometry |
| `yolo/NAME.txt`, `voc/NAME.xml`, `coco.json` | The boxes, for an annotation tool |
| `classes.txt` | The classes, from index 0 |
| `TARGET/NAME.npy` | A map such as `depth`, in float32, shaped (height, width[, channels]) |
| `embeddings/NAME.npy` | The embedding of `face`, `reid` or `representation` |

`--explain` draws a heatmap over each image as `NAME.png`, and stores its values as `NAME.npy`. It
is the gradient times the activation, summed over the later half of the layers. The hottest places
are then covered and the model is asked again, three times, to find the evidence that it holds in
reserve. That takes a CPU a few seconds for each image. It works for `classification`, `multilabel`
and `regression`.
"""

import csv
import json
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedwild.adaptation import Pixels, sample_rows
from fedwild.config.schema import Need
from fedwild.data.classes import class_key, tidy_name
from fedwild.data.decoding import Decoded, read_upright
from fedwild.data.files import Unreadable
from fedwild.data.scoring import InputFile
from fedwild.data.volumes.nifti import nifti_bytes
from fedwild.errors import TOO_LARGE_TO_DECODE, FedWildError, FileExceedsMemory, InputError
from fedwild.progress import tracked
from fedwild.runs.predictor import Prediction, Predictor, prediction_of
from fedwild.runs.volume_classifier import Classified, VolumeClassifier
from fedwild.runs.volume_predictor import Segmented, VolumePredictor
from fedwild.tasks.boxes.writing import Boxed, as_coco, as_voc, as_yolo
from fedwild.tasks.clouds.drawing import draw_cloud
from fedwild.tasks.describer import Answer, Describer
from fedwild.text import as_cell, print_warning, printable, table
from fedwild.trust.heatmaps import overlaid

FLAGS = ("ood_score", "is_ood", "needs_review", "shift")


def print_jsonl(predictions: Iterable[Prediction], describers: Sequence[Describer]) -> None:
    """Print a line for each image."""
    for prediction in predictions:
        print(json.dumps(prediction))


def print_csv(predictions: Iterable[Prediction], describers: Sequence[Describer]) -> None:
    """Print a row for each box or joint, and at least one for each image."""
    first = (column for each in describers for column in each.columns())
    last = (column for each in describers for column in each.last_columns())
    columns = ["path", *first, *FLAGS, *last]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(as_cell, columns))
    for prediction in predictions:
        shared = {key: prediction[key] for key in ("path", *FLAGS)}
        for parts in product(*(each.rows(prediction) or [{}] for each in describers)):
            row = shared | {column: value for part in parts for column, value in part.items()}
            writer.writerow(_cell(row.get(column)) for column in columns)


def print_table(predictions: Iterable[Prediction], describers: Sequence[Describer]) -> None:
    """Print a row for each image."""
    rows = [
        {"Image": prediction["path"]}
        | {title: cell for each in describers for title, cell in each.cells(prediction).items()}
        | {"Needs review": _review(prediction, describers)}
        for prediction in predictions
    ]
    if rows:
        print("\n".join(table(list(rows[0]), [list(row.values()) for row in rows])))


PRINTERS = {"table": print_table, "csv": print_csv, "jsonl": print_jsonl}


def _cell(value: str | float | None) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return as_cell(value)
    return "" if value is None else f"{value:.4f}"


def _review(prediction: Prediction, describers: Sequence[Describer]) -> str:
    if prediction["needs_review"] is None:
        return "not calibrated"
    if prediction["is_ood"]:
        return "yes: unlike the training images"
    if not prediction["needs_review"]:
        return "no"
    return "yes: " + "; ".join(filter(None, (each.doubt(prediction) for each in describers)))


LONGEST_NAME_BYTES = 200


class ResultFolder:
    """All of an input's files have one name, which no other input's have."""

    def __init__(self, path: Path, option: str = "--out") -> None:
        self.path, self._option = path.expanduser().absolute(), option
        self._uses: Counter[str] = Counter()
        self._boxed: list[Boxed] = []
        with self._explaining_failure():
            if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
                fault = "is not empty" if self.path.is_dir() else "is a file"
                raise InputError(f"{self.path} {fault}. Give {option} a new or empty folder.")

    def begin(self, classes: Sequence[str]) -> None:
        """Make the folder, with the class of each of a mask's values on a line of its own."""
        with self._explaining_failure():
            self.path.mkdir(parents=True, exist_ok=True)
            self._classes = classes
            if classes:
                with (self.path / "classes.txt").open("x", encoding="utf-8") as file:
                    file.writelines(f"{name}\n" for name in classes)

    def add(
        self,
        prediction: Prediction,
        answer: Answer,
        image: Image.Image,
        describers: Sequence[Describer],
    ) -> None:
        """Write one input's files, then its line in `predictions.jsonl`."""
        name, written = self._free_name(prediction["path"]), []
        with self._explaining_failure():
            for each in describers:
                if (picture := each.picture(image, answer)) is not None:
                    written.append(self._save(f"pictures/{each.name}/{name}", picture))
                for folder, content in each.files(answer).items():
                    written.append(self._save(f"{folder}/{name}", content))
            if "boxes" in prediction:
                file = PurePath(prediction["path"]).name
                self._boxed.append(
                    own := Boxed(file, answer.width, answer.height, prediction["boxes"])
                )
                written.append(self._write(f"yolo/{name}.txt", as_yolo(own, self._classes)))
                written.append(self._write(f"voc/{name}.xml", as_voc(own)))
            self._note(prediction, written)

    def finish(self) -> None:
        """Write what is about all inputs together."""
        if self._boxed:
            with self._explaining_failure():
                self._write("coco.json", json.dumps(as_coco(self._boxed, self._classes)))

    def add_heatmap(self, prediction: Prediction, image: Image.Image, heat: NDArray[Any]) -> None:
        """Write the image under its heatmap, and the heatmap's own values."""
        name = self._free_name(prediction["path"])
        with self._explaining_failure():
            picture = self._save(name, overlaid(image.resize(heat.shape[::-1]), heat))
            self._note(prediction, [picture, self._save(name, heat.astype(np.float16))])

    def add_volume(self, name: str, result: Segmented | Classified) -> None:
        """Write a slice of a scan and any mask, then its line in `predictions.jsonl`."""
        name = self._free_stem(name)
        with self._explaining_failure():
            if isinstance(result, Classified):
                picture = self._save(f"pictures/probabilities/{name}", result.picture)
                self._note(result.prediction, [picture])
                return
            written = [self._save(f"pictures/masks/{name}", result.picture)]
            for folder, values in {"masks": result.mask, "margins": result.margin}.items():
                if values is not None:
                    (self.path / folder).mkdir(exist_ok=True)
                    written.append(f"{folder}/{name}.nii.gz")
                    with (self.path / written[-1]).open("xb") as file:
                        file.write(nifti_bytes(values, result.grid, result.header))
            self._note(result.prediction, written)

    def _note(self, prediction: Prediction, written: list[str]) -> None:
        with (self.path / "predictions.jsonl").open("a", encoding="utf-8") as file:
            print(json.dumps(prediction | {"files": written}), file=file)

    def _free_name(self, path: str) -> str:
        return self._free_stem(PurePath(path).stem)

    def _free_stem(self, stem: str) -> str:
        """Names that differ only in case or Unicode form are one name on some disks."""
        stem = re.sub(r"[^\w .+()\[\],=@#-]", "_", tidy_name(stem)).strip(" .")
        stem = stem.encode()[:LONGEST_NAME_BYTES].decode(errors="ignore") or "_"
        self._uses[key := class_key(stem)] += 1
        # No stem has a tilde, so a numbered name cannot be another input's own.
        return stem if self._uses[key] == 1 else f"{stem}~{self._uses[key]}"

    def _write(self, name: str, text: str) -> str:
        (self.path / name).parent.mkdir(exist_ok=True)
        with (self.path / name).open("x", encoding="utf-8") as file:
            file.write(text)
        return name

    def _save(self, name: str, content: Image.Image | NDArray[Any]) -> str:
        name += ".png" if isinstance(content, Image.Image) else ".npy"
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("xb") as file:
            if isinstance(content, Image.Image):
                content.save(file, "PNG", compress_level=1)
            else:
                np.save(file, content)
        return name

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FedWildError(
                f"Cannot write to {self.path}: {error.strerror or error}. Mend that, and give "
                f"{self._option} a new or empty folder."
            ) from None


def require_none(unreadable: Sequence[str]) -> None:
    """Raise InputError if some files, which these lines name, had no prediction."""
    if unreadable:
        heading = "These files could not be read, and have no prediction. Replace them."
        raise InputError("\n".join([heading, *map(printable, unreadable)]))


def predict_volumes(
    predictor: Predictor, paths: Sequence[Path], out: ResultFolder | None, unreadable: list[str]
) -> Iterator[Prediction]:
    """Return each scan's prediction, made once it is asked for. Failures go to `unreadable`."""
    volumes = VolumeClassifier(predictor) if predictor.gives_labels else VolumePredictor(predictor)
    inputs, names = volumes.find(paths), dict(enumerate(predictor.classes))
    if isinstance(volumes, VolumePredictor):
        names = dict(zip(volumes.values, predictor.classes, strict=True))
    if out:
        in_turn = max(names) == len(names) - 1
        out.begin([names[each] if in_turn else f"{each} {names[each]}" for each in sorted(names)])

    def predictions() -> Iterator[Prediction]:
        for found in tracked(inputs, len(inputs), "predicting"):
            if isinstance(result := volumes.answer(found), str):
                unreadable.append(f"{found.path}: {result}")
                continue
            for note in result.prediction["notes"]:
                print_warning(f"{found.path}: {note}.")
            if out:
                is_whole_folder = found.case.path == "."
                out.add_volume(
                    found.files.location.stem if is_whole_folder else found.case.name, result
                )
            yield result.prediction

    return predictions()


CLOUD_PICTURE_SIZE = 512


class Job:
    """The predictions on some files."""

    def __init__(
        self,
        predictor: Predictor,
        describers: Sequence[Describer],
        out: ResultFolder | None,
        heatmaps: ResultFolder | None = None,
    ) -> None:
        self._heatmaps = heatmaps
        self._predictor, self._describers, self._out = predictor, describers, out
        self._unreadable: list[str] = []

    def predictions(self, inputs: Sequence[InputFile]) -> Iterator[Prediction]:
        """Yield each readable file's prediction, once its results are in the folder."""
        predictor = self._predictor.adapted_to(self._sample(inputs))
        answers = predictor.answers(self._decoded(inputs))
        for file, answer in tracked(answers, len(inputs), "predicting"):
            prediction = prediction_of(file.path, answer, self._describers)
            if self._out:
                self._out.add(prediction, answer, self._canvas(file, answer), self._describers)
            if self._heatmaps:
                heat = predictor.heatmap(answer)
                self._heatmaps.add_heatmap(prediction, self._canvas(file, answer), heat)
            yield prediction
        if self._out:
            self._out.finish()

    def require_all_read(self) -> None:
        """Raise InputError if some files had no prediction."""
        require_none(self._unreadable)

    def _sample(self, inputs: Sequence[InputFile]) -> Iterator[Pixels]:
        reader, options = self._predictor.reader, self._predictor.options
        for row in sample_rows(len(inputs)):
            if not isinstance(decoded := inputs[row].decoded(reader, options), str):
                yield decoded.pixels

    def _decoded(self, inputs: Sequence[InputFile]) -> Iterator[tuple[InputFile, Decoded]]:
        reader, options = self._predictor.reader, self._predictor.options
        each = reader.each_decoded(lambda file: file.decoded(reader, options), inputs)
        for file, decoded in zip(inputs, each, strict=True):
            if isinstance(decoded, str):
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
        except MemoryError:
            raise FileExceedsMemory(f"{file.path} is {TOO_LARGE_TO_DECODE}.") from None
