"""Applies a trained model and its guard to images."""

import copy
import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwild.adaptation import NONE, Adaptation, sample_of
from fedwild.config.schema import Need
from fedwild.data.contract import Examples
from fedwild.data.decoding import Decoded
from fedwild.data.domain import Site
from fedwild.data.scoring import scoring_sets
from fedwild.data.volumes.scan import Scan
from fedwild.errors import InputError
from fedwild.machine import prepare_device
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.boxes.describer import BoxesDescriber
from fedwild.tasks.cases import Cases
from fedwild.tasks.classes.describer import LabelsDescriber
from fedwild.tasks.describer import Answer, Describer, Fields, NumbersDescriber, PositiveDescriber
from fedwild.tasks.findings.describer import FindingsDescriber
from fedwild.tasks.identities.describer import EmbeddingsDescriber
from fedwild.tasks.image_cases import cases_of
from fedwild.tasks.joints.describer import JointsDescriber
from fedwild.tasks.maps.describer import MapsDescriber, MasksDescriber
from fedwild.tasks.quantities.describer import ValueDescriber
from fedwild.tasks.volumes.cases import VolumeCases
from fedwild.tasks.volumes.describer import VolumesDescriber
from fedwild.tasks.volumes.fitting import overview
from fedwild.tasks.volumes.options import ScanOptions
from fedwild.tasks.volumes.sliding_windows import Segments
from fedwild.tasks.volumes.task import VolumeSegmentation
from fedwild.training.task import Predictions, Task, batch_size, load_task, to_images
from fedwild.trust import heatmaps
from fedwild.trust.guard import Guard, Verdict
from fedwild.trust.readings import Probe, Reading
from fedwild.trust.scoring import Scored, answer, score

DESCRIBERS = (
    BoxesDescriber,
    EmbeddingsDescriber,
    JointsDescriber,
    LabelsDescriber,
    MapsDescriber,
    MasksDescriber,
    NumbersDescriber,
    FindingsDescriber,
    PositiveDescriber,
    ValueDescriber,
)


def describers_for(task: Task[Any], sample: Predictions) -> list[Describer]:
    """Return a describer for each part of predictions like these, in their order."""
    return [
        kind(key, task, tuple(values.shape[1:]))
        for key, values in sample.items()
        for kind in DESCRIBERS
        if kind.takes(key, values)
    ]


Name = TypeVar("Name")
Pixels = NDArray[np.uint8]


class Predictor:
    """A trained model of any task, ready to run. `adapt` names an adaptation; None, the run's."""

    def __init__(self, trained: TrainedModel, adapt: str | None = NONE) -> None:
        self.adaptation = Adaptation.of(trained.config, adapt)
        self.classes, self.options = trained.classes, trained.config.data
        self.guard = Guard.of(trained.config, trained.guard)
        self.task = load_task(trained.config, trained.classes)
        if self.adaptation and self.task.input.is_volume:
            raise InputError("A model of volumes cannot be adapted to its inputs. Drop --adapt.")
        self.reader = trained.config.task_options.reader()
        self._under_own_names = trained.under_own_names
        self.gives_labels = Need.LABELS in trained.config.task_options.meets()
        device = prepare_device(trained.config.device, torch.get_num_threads())
        try:
            self._probe = Probe(trained.model_spec.loaded(trained.weights, device))
        except ValueError as error:
            raise InputError(
                f"The run's model cannot be built: {error}. Use the version of FedWild that "
                "trained it, or train again."
            ) from None
        # A probe's hooks would also hear another thread's images.
        self._one_at_a_time = threading.Lock()

    def scoring_sets(self, data: str) -> list[Site]:
        """Return a held-out site for each domain of some labelled data."""
        return scoring_sets(data, self.options, self.reader, self._under_own_names)

    def require_detector(self, purpose: str) -> None:
        """Raise InputError if the model has no score for how strange an input is."""
        if self.guard.detector is None:
            raise InputError(
                f"{purpose} needs a detector of unfamiliar inputs, and this run fitted none. Add "
                "one: `fedwild run --from RUN rounds=0 methods=[mahalanobis,calibration]`."
            )

    def describers(self, threshold: float | None = None) -> list[Describer]:
        """Return what puts this model's answers into words. A threshold replaces the run's."""
        task = self.task
        if threshold is not None:
            if not hasattr(task.options, "threshold"):
                raise InputError(
                    f"A threshold chooses among boxes, and task={task.options.name} gives none. "
                    "Leave it out."
                )
            if not 0 <= threshold <= 1:
                raise InputError("The threshold is a confidence from 0 to 1, such as 0.3.")
            task = replace(task, options=task.options.model_copy(update={"threshold": threshold}))
        if task.input.is_volume and not self.gives_labels:
            return [VolumesDescriber("millilitres", task, ())]
        return describers_for(task, self._on_a_blank[0])

    def adapted_to(self, images: Iterable[Pixels]) -> "Predictor":
        """Return the predictor to use on images like these, which are read only if it adapts."""
        if self.adaptation is None or not (sample := list(images)):
            return self
        adapted = copy.copy(self)
        with self._one_at_a_time:
            adapted._probe = self.adaptation.probe(self._probe.network, np.stack(sample))
        adapted.adaptation = None
        return adapted

    def score(self, examples: Examples) -> Scored:
        """Return the metric state of annotated examples, with their reading."""
        if isinstance(self.task, VolumeSegmentation):
            return VolumeCases(self.task, self._probe, examples).scored
        return score(self._probe_for(examples), self.guard, self.task, examples)

    def cases(self, examples: Examples) -> Cases | None:
        """Return the scores of examples with boxes or masks, one by one."""
        if not self.task.options.scores_cases():
            return None
        return cases_of(self._probe_for(examples), self.guard, self.task, examples)

    def _probe_for(self, examples: Examples) -> Probe:
        return (self.adapted_to(sample_of(examples)) if self.adaptation else self)._probe

    def segment(self, scan: Scan) -> Segments:
        """Return what the model says of each of a scan's voxels."""
        with self._one_at_a_time:
            return cast(VolumeSegmentation, self.task).segment_widely(self._probe.network, scan)

    def read_scan(self, scan: Scan) -> Reading:
        """Return the reading of a whole scan."""
        whole = overview(scan, cast(ScanOptions, self.task.options))[None]
        with self._one_at_a_time:
            return self._probe.read(whole.to(self._probe.device))

    def read_labelled(self, examples: Examples) -> tuple[Reading, Tensor]:
        """Return the reading of labelled images, and their labels."""
        return self._probe.read_labelled(self.task, examples)

    def read_images(
        self, images: Iterable[tuple[Name, Pixels]]
    ) -> Iterator[tuple[list[Name], Reading]]:
        """Yield the names and the reading of decoded images, a batch at a time."""
        for names, pixels in self._batches(images):
            with self._one_at_a_time:
                reading = self._probe.read(to_images(pixels, self._probe.device))
            yield names, reading

    def answers(self, images: Iterable[tuple[Name, Decoded]]) -> Iterator[tuple[Name, Answer]]:
        """Yield what the model says of each decoded image. Only one batch is held at a time."""
        sized = (((name, each.width, each.height), each.pixels) for name, each in images)
        for names, pixels in self._batches(sized):
            predictions, reading = self._answer(pixels)
            verdicts, has_draws = self.guard(reading), reading.draws.shape[1] > 1
            for row, (name, width, height) in enumerate(names):
                own = {key: each[row].numpy() for key, each in predictions.items()}
                verdict = Verdict(*(each[row] for each in verdicts))
                yield name, Answer(own, pixels[row], width, height, verdict, self.guard, has_draws)

    def require_heatmaps(self) -> None:
        """Raise InputError unless `heatmap` can explain this model's answers."""
        if not self.task.options.meets() >= {Need.WHOLE_IMAGE, Need.IMAGES}:
            raise InputError(
                f"A heatmap explains a class, a finding or a number for an image, and "
                f"task={self.task.options.name} gives none. --out draws its answers."
            )
        blank = np.zeros(self.task.input.array_shape, self.task.input.dtype)
        self._heatmap(blank, {key: each[0].numpy() for key, each in self._on_a_blank[0].items()})

    def heatmap(self, answer: Answer) -> NDArray[np.float32]:
        """Return how much each of the file's pixels speaks for the answer, from 0 to 1."""
        heat, keeps = self._heatmap(answer.pixels, answer.predicted), self.task.input.keeps_aspect
        return heatmaps.at_file_size(heat, answer.width, answer.height, keeps_aspect=keeps)

    def _heatmap(self, pixels: Pixels, predicted: dict[str, NDArray[Any]]) -> Tensor:
        """Explain the likeliest class, or the likeliest of the findings that are named."""
        scores = torch.from_numpy(
            predicted[str(self.task.score_key)] + predicted.get("findings", 0)
        )
        towards = (torch.arange(len(scores)) == scores.argmax()).to(self._probe.device)
        image = to_images(pixels[None], self._probe.device)
        with self._one_at_a_time:
            against = ~towards if self.gives_labels else None
            return heatmaps.heatmap(self._probe.network, image, towards, against)

    @cached_property
    def _on_a_blank(self) -> tuple[Predictions, Reading]:
        """Shows what kinds of answer the model gives, before there is any input."""
        return self._answer(np.zeros((1, *self.task.input.array_shape), self.task.input.dtype))

    def _answer(self, pixels: Pixels) -> tuple[Predictions, Reading]:
        images = to_images(pixels, self._probe.device)
        with self._one_at_a_time:
            predictions, reading = answer(self._probe, self.guard, self.task, images)
        return {key: each.cpu() for key, each in predictions.items()}, reading

    def _batches(
        self, images: Iterable[tuple[Name, Pixels]]
    ) -> Iterator[tuple[list[Name], Pixels]]:
        remaining = iter(images)
        while batch := list(islice(remaining, batch_size(self.task.image_size))):
            names, pixels = zip(*batch, strict=True)
            yield list(names), np.stack(pixels)


Prediction = Fields


def prediction_of(path: str | None, answer: Answer, describers: Sequence[Describer]) -> Prediction:
    """Return plain values, fit for JSON."""
    parts = [
        *(each.fields(answer) for each in describers),
        flags_of(answer.verdict, answer.guard),
        *(each.last_fields(answer) for each in describers),
    ]
    return {"path": path} | {key: value for part in parts for key, value in part.items()}


def flags_of(verdict: Verdict, guard: Guard) -> Fields:
    """Return one input's flags. What needs a detector or thresholds is None if there are none."""
    shift = None
    if verdict.is_ood and guard.tells_shifts_apart:
        shift = "covariate" if verdict.is_covariate else "semantic"
    return {
        "ood_score": None if math.isnan(score := float(verdict.ood_score)) else score,
        "is_ood": bool(verdict.is_ood) if guard.is_calibrated else None,
        "needs_review": bool(verdict.needs_review) if guard.is_calibrated else None,
        "shift": shift,
    }
