"""Scores a finished run on a data set, and its detectors against foreign inputs."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwild.data.classes import class_key
from fedwild.data.listing import some_of
from fedwild.data.scoring import read_images, scoring_sets
from fedwild.errors import InputError
from fedwild.runs.predictor import Predictor
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.batch import Batch
from fedwild.trust.guard import Guard
from fedwild.trust.metrics import auroc, fpr95
from fedwild.trust.readings import Reading, joined
from fedwild.trust.tallies import breakdown, confusion_counts, trust_metrics, trust_tally

Warn = Callable[[str], None]
Labelled = tuple[Reading, Tensor]


def assess(trained: TrainedModel, data: str, ood: Path | None, warn: Warn) -> dict[str, Any]:
    """Return what `fedwild evaluate --json` prints, apart from the corruptions."""
    predictor = Predictor(trained)
    domains = read_domains(predictor, trained, data, warn)
    pooled = pool(domains.values())
    result = _scored(predictor, *pooled)
    result["domains"] = {name: _scored(predictor, *each) for name, each in domains.items()}
    result["detector"] = predictor.guard.detector
    if ood is not None:
        foreign = read_foreign(predictor, trained, ood, warn)
        result["ood"] = separation(predictor.guard, pooled[0], foreign)
    return result


def read_domains(
    predictor: Predictor, trained: TrainedModel, data: str, warn: Warn
) -> dict[str, Labelled]:
    """Return the reading of each domain's test images of the classes that the model knows."""
    known, domains = set(map(class_key, trained.classes)), {}
    for domain in scoring_sets(data, trained.config.data):
        for warning in domain.warnings:
            warn(warning)
        examples = domain.examples("test", trained.classes)
        if left_out := domain.count("test") - len(examples):
            unknown = [name for name in domain.classes if class_key(name) not in known]
            warn(
                f"{domain.name}: left out {left_out} images of unknown classes: {some_of(unknown)}."
            )
        if len(examples):
            domains[domain.name] = predictor.read_labelled(examples)
    if not domains:
        raise InputError(
            f"{data} has no image of the model's classes ({some_of(trained.classes)}). "
            "Name its class folders after them, or pass it as --ood."
        )
    return domains


def pool(domains: Iterable[Labelled]) -> Labelled:
    """Return several labelled readings as one."""
    readings, labels = zip(*domains, strict=True)
    return joined(readings), torch.cat(labels)


def read_foreign(predictor: Predictor, trained: TrainedModel, path: Path, warn: Warn) -> Reading:
    """Return the reading of all images below a path."""

    def readable() -> Iterator[tuple[str, NDArray[np.uint8]]]:
        for name, pixels in read_images([path], trained.config.data):
            if isinstance(pixels, str):
                warn(f"Skipped {name}: {pixels}")
            else:
                yield name, pixels

    if not (readings := [reading for _, reading in predictor.read_images(readable())]):
        raise InputError(f"No image in {path} can be read. Replace them.")
    return joined(readings)


def separation(guard: Guard, familiar: Reading, foreign: Reading) -> dict[str, dict[str, float]]:
    """Return each detector's AUROC and FPR95."""
    inside = guard.scores(familiar)
    return {
        name: {"auroc": auroc(inside[name], outside), "fpr95": fpr95(inside[name], outside)}
        for name, outside in guard.scores(foreign).items()
    }


def _scored(predictor: Predictor, reading: Reading, labels: Tensor) -> dict[str, Any]:
    task, verdict = predictor.task, predictor.guard(reading)
    tally = trust_tally(predictor.guard, verdict, labels)
    metrics = task.metrics(
        task.count({"probabilities": verdict.probabilities}, Batch(labels, labels))
    ) | trust_metrics(tally)
    confusion = confusion_counts(verdict.probabilities, labels)
    return {"n": len(labels), "metrics": metrics, **breakdown(tally, confusion, predictor.classes)}
