"""Applies a trained model and its guard to images."""

import threading
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwild.data.contract import Examples, SiteData
from fedwild.hardware import prepare_device
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.batch import to_images
from fedwild.tasks.contract import load_task
from fedwild.training.inference import BATCH_SIZE, Answers, infer
from fedwild.trust.guard import Guard, Verdict
from fedwild.trust.readings import Probe, Reading

Name = TypeVar("Name", bound=str | None)
Prediction = dict[str, Any]


class Predictor:
    """A trained classifier, ready to run."""

    def __init__(self, trained: TrainedModel) -> None:
        self.classes = trained.classes
        self.guard = Guard.of(trained.config, trained.guard)
        self.task = load_task(trained.config, trained.classes)
        device = prepare_device(trained.config.device, torch.get_num_threads())
        self._probe = Probe(trained.blueprint.loaded(trained.weights, device))
        # A probe's hooks would also hear another thread's images.
        self._one_at_a_time = threading.Lock()

    def answer(self, data: SiteData) -> Answers:
        """Return the network's own answers on a test split's images of known classes."""
        return infer(self._probe.network, self.task, data.examples("test", self.classes))

    def read_labelled(self, examples: Examples) -> tuple[Reading, Tensor]:
        """Return the reading of labelled images, and their labels."""
        return self._probe.read_labelled(self.task, examples)

    def read_images(
        self, images: Iterable[tuple[Name, NDArray[np.uint8]]]
    ) -> Iterator[tuple[list[Name], Reading]]:
        """Yield the names and the reading of decoded images, a batch at a time."""
        remaining = iter(images)
        while batch := list(islice(remaining, BATCH_SIZE)):
            names, pixels = zip(*batch, strict=True)
            with self._one_at_a_time:
                reading = self._probe.read(to_images(np.stack(pixels), self._probe.device))
            yield list(names), reading

    def predict(self, images: Iterable[tuple[Name, NDArray[np.uint8]]]) -> Iterator[Prediction]:
        """Yield each decoded image's prediction."""
        for names, reading in self.read_images(images):
            has_draws = reading.draws.shape[1] > 1
            for name, *row in zip(names, *self.guard(reading), strict=True):
                yield {"path": name, **self._described(Verdict(*row), has_draws)}

    def _described(self, verdict: Verdict, has_draws: bool) -> Prediction:
        """Describe one image's verdict. What needs thresholds is None if there are none."""
        ranked = verdict.probabilities.argsort(descending=True, stable=True).tolist()
        is_calibrated = self.guard.is_calibrated

        def by_class(values: Tensor) -> dict[str, Any]:
            listed = values.tolist()
            return {self.classes[index]: listed[index] for index in ranked}

        chosen = [name for name, is_in in by_class(verdict.prediction_set).items() if is_in]
        prediction = {
            "label": self.classes[ranked[0]],
            "probabilities": by_class(verdict.probabilities),
            "prediction_set": chosen if is_calibrated else None,
            "ood_score": float(verdict.ood_score),
            "is_ood": bool(verdict.is_ood) if is_calibrated else None,
            "needs_review": bool(verdict.needs_review) if is_calibrated else None,
            "shift": None,
        }
        if verdict.is_ood and self.guard.tells_shifts_apart:
            prediction["shift"] = "covariate" if verdict.is_new_style else "semantic"
        if has_draws:
            prediction["variance"] = by_class(verdict.variance)
            prediction["epistemic"] = float(verdict.epistemic)
        return prediction
