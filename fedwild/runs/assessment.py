"""Scores a finished run on a data set, and its detectors against foreign inputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwild.data.contract import Examples
from fedwild.data.scoring import read_images
from fedwild.errors import InputError
from fedwild.payload import Channel, add_into
from fedwild.runs.predictor import Predictor
from fedwild.trust.guard import Guard
from fedwild.trust.metrics import auroc, fpr95
from fedwild.trust.readings import Reading, joined
from fedwild.trust.scoring import Scored
from fedwild.trust.tallies import (
    breakdown,
    confusion_counts,
    empty_confusion,
    trust_counts,
    trust_metrics,
)

FORMAT = 1
Warn = Callable[[str], None]
Labelled = tuple[Reading, Tensor]


def assess(
    predictor: Predictor, domains: Mapping[str, Examples], ood: Path | None, warn: Warn
) -> dict[str, Any]:
    """Return what `fedwild evaluate --json` prints, apart from the corruptions."""
    scored = {name: predictor.score(examples) for name, examples in domains.items()}
    everything = merged(list(scored.values()))
    result = {
        "format": FORMAT,
        "headline": predictor.task.headline,
        **_described(predictor, everything),
    }
    result["domains"] = {name: _described(predictor, each) for name, each in scored.items()}
    result["detector"] = predictor.guard.detector
    if predictor.adaptation:
        result["adapted_by"] = predictor.adaptation.options.module_name()
    if ood is not None:
        foreign = read_foreign(predictor, ood, warn)
        result["ood"] = separation(predictor.guard, everything.reading, foreign)
    return result


def merged(domains: list[Scored]) -> Scored:
    """Return several domains' results as one. Their metric states add up, as those of sites do."""
    total: Channel = {}
    for each in domains:
        add_into(total, each.metric_state)
    return Scored(total, *pool((each.reading, each.labels) for each in domains))


def pool(domains: Iterable[Labelled]) -> Labelled:
    """Return several labelled readings as one."""
    readings, labels = zip(*domains, strict=True)
    return joined(readings), torch.cat(labels)


def read_foreign(predictor: Predictor, path: Path, warn: Warn) -> Reading:
    """Return the reading of all inputs below a path."""

    def readable() -> Iterator[tuple[str, NDArray[np.uint8]]]:
        for name, pixels in read_images([path], predictor.options, predictor.reader):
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


def _described(predictor: Predictor, scored: Scored) -> dict[str, Any]:
    task, verdict, labels = predictor.task, predictor.guard(scored.reading), scored.labels
    trust, confusion = trust_counts(predictor.guard, verdict, labels), empty_confusion(0)
    if predictor.gives_labels:
        confusion = confusion_counts(verdict.probabilities, labels)
    score = {"n": len(labels), "metrics": task.metrics(scored.metric_state) | trust_metrics(trust)}
    if by_class := task.by_class(scored.metric_state):
        score["by_class"] = by_class
    return score | breakdown(trust, confusion, predictor.classes)
