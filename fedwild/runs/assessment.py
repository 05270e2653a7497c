"""Scores a finished run on a data set, on corrupted copies of it, and against foreign inputs."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwild.config.schema import Need, TaskOptions
from fedwild.data.contract import Examples
from fedwild.data.domain import CachedExamples
from fedwild.data.scoring import read_images
from fedwild.data.volumes.statistics import Window
from fedwild.errors import InputError, suggest
from fedwild.messages.wire import Channel, Payload, add_into
from fedwild.runs.predictor import Predictor
from fedwild.runs.volume_inputs import find_cases, read_case
from fedwild.tasks.evidence import evidence_counts, with_evidence
from fedwild.tasks.volumes.options import ScanOptions
from fedwild.tasks.whole_image import WholeImageTask
from fedwild.training.task import Task
from fedwild.trust.corruptions import CORRUPTIONS, SEVERITIES, Corrupted
from fedwild.trust.guard import Guard
from fedwild.trust.metrics import auroc, fpr95
from fedwild.trust.readings import Reading, joined
from fedwild.trust.scoring import (
    Scored,
    all_metrics,
    all_trust_counts,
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
    predictor: Predictor,
    domains: Mapping[str, Examples],
    ood: Path | None,
    warn: Warn,
    by: Sequence[str] = (),
) -> dict[str, Any]:
    """Return what `fedwild evaluate --json` prints, apart from the corruptions."""
    cases = {name: own for name, each in domains.items() if (own := predictor.cases(each))}
    scored = {
        name: cases[name].scored if name in cases else predictor.score(examples)
        for name, examples in domains.items()
    }
    everything, task = merged(list(scored.values())), predictor.task
    counts = {
        name: evidence_counts(task, predictor.guard.decision, scored[name].scores, own, by, 1)
        for name, own in domains.items()
        if isinstance(task, WholeImageTask) and isinstance(own, CachedExamples)
    }
    result = {
        "format": FORMAT,
        "headline": predictor.task.headline,
        **described(task, predictor.guard, everything, list(counts.values()), by),
    }
    result["domains"] = {
        name: described(task, predictor.guard, each, [counts.get(name, {})], by)
        for name, each in scored.items()
    }
    for name, own in cases.items():
        result["domains"][name]["cases"] = own.rows()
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
    scores = torch.cat([each.scores for each in domains])
    return Scored(total, *pool((each.reading, each.labels) for each in domains), scores)


def pool(domains: Iterable[Labelled]) -> Labelled:
    """Return several labelled readings as one."""
    readings, labels = zip(*domains, strict=True)
    return joined(readings), torch.cat(labels)


def read_foreign(predictor: Predictor, path: Path, warn: Warn) -> Reading:
    """Return the reading of all inputs below a path."""
    options = predictor.task.options

    def scans(windows: Sequence[Window | None]) -> Iterator[Reading]:
        for found in find_cases([path], len(windows)):
            if isinstance(read := read_case(found, windows), str):
                warn(f"Skipped {found.path}: {read}")
            else:
                yield predictor.read_scan(read.scan)

    def images() -> Iterator[tuple[str, NDArray[np.uint8]]]:
        for name, pixels in read_images([path], predictor.options, predictor.reader):
            if isinstance(pixels, str):
                warn(f"Skipped {name}: {pixels}")
            else:
                yield name, pixels

    if isinstance(options, ScanOptions):
        readings = list(scans(options.windows))
    else:
        readings = [reading for _, reading in predictor.read_images(images())]
    if not readings:
        raise InputError(f"No {options.example_noun} in {path} can be read. Replace them.")
    return joined(readings)


def separation(guard: Guard, familiar: Reading, foreign: Reading) -> dict[str, dict[str, float]]:
    """Return each detector's AUROC and FPR95."""
    inside = guard.scores(familiar)
    return {
        name: {"auroc": auroc(inside[name], outside), "fpr95": fpr95(inside[name], outside)}
        for name, outside in guard.scores(foreign).items()
    }


def described(
    task: Task[Any], guard: Guard, scored: Scored, counts: Sequence[Payload], by: Sequence[str]
) -> dict[str, Any]:
    """Return all the figures of some scored images."""
    verdict, labels = guard(scored.reading), scored.labels
    trust, confusion = all_trust_counts(task, guard, scored), empty_confusion(0)
    if Need.LABELS in task.options.meets():
        confusion = confusion_counts(guard, verdict, labels)
    score: dict[str, Any] = {
        "n": len(labels),
        "metrics": all_metrics(task, scored.metric_state, trust),
    }
    if by_class := task.by_class(scored.metric_state):
        score["by_class"] = by_class
    score |= breakdown(trust, confusion, task.classes)
    return with_evidence(score, task, counts, by) if isinstance(task, WholeImageTask) else score


MOVE_PIXELS = ("zoom_blur", "elastic")


@dataclass(frozen=True)
class CorruptionSuite:
    """Some corruptions, each at some severities."""

    kinds: Sequence[str]
    severities: Sequence[int]

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        kinds: Sequence[str] | None,
        severities: Sequence[int] | None,
        warn: Warn,
    ) -> Self:
        """Return the suite of these or, where none are named, of all that suit the task."""
        _require_corruptible(options := predictor.task.options)
        unfit = MOVE_PIXELS if any(each.is_spatial for each in predictor.describers()) else ()
        why = f"pixels would move, and the annotations of task={options.name} would not follow"
        for kind in kinds or ():
            if kind not in CORRUPTIONS:
                raise InputError(f"There is no corruption '{kind}'. {suggest(kind, CORRUPTIONS)}")
            if kind in unfit:
                raise InputError(f"Under {kind}, {why}. Choose another corruption.")
        if unfit and not kinds:
            warn(f"Left out {' and '.join(unfit)}: {why}.")
        chosen = [kind for kind in dict.fromkeys(kinds or CORRUPTIONS) if kind not in unfit]
        return cls(chosen, sorted(set(severities or SEVERITIES)))

    def score(self, predictor: Predictor, domains: Sequence[Examples]) -> dict[str, Any]:
        """Return the headline metric at each severity, for each corruption, and over all."""
        metric = predictor.task.headline
        kinds: dict[str, dict[str, Any]] = {}
        for kind in self.kinds:
            scores, reviews = {}, []
            for severity in self.severities:
                copies = [Corrupted(each, kind, severity) for each in domains]
                scores[str(severity)], review = _figures(predictor, copies)
                reviews.append(review)
            means = {metric: _mean(scores.values()), "needs_review": _mean(reviews)}
            kinds[kind] = means | {"severities": scores}
        return {
            metric: _mean(each for kind in kinds.values() for each in kind["severities"].values()),
            "needs_review": _mean(kind["needs_review"] for kind in kinds.values()),
            "kinds": kinds,
        }


def _require_corruptible(options: TaskOptions) -> None:
    if Need.IMAGES not in options.meets():
        why = f"are for images, and task={options.name} takes none"
    elif Need.RESTYLING not in options.meets():
        why = f"change an image's colours, of which a target of task={options.name} is made"
    else:
        return
    raise InputError(f"Corruptions {why}. Drop --corruptions, --only-corruption and --severity.")


def _figures(
    predictor: Predictor, domains: Sequence[Examples]
) -> tuple[float | None, float | None]:
    """Return the headline metric, and the share that needs review."""
    scored, guard = merged([predictor.score(each) for each in domains]), predictor.guard
    trust = trust_metrics(trust_counts(guard, guard(scored.reading), scored.labels))
    return predictor.task.metrics(scored.metric_state)[predictor.task.headline], trust[
        "needs_review"
    ]


def _mean(scores: Iterable[float | None]) -> float | None:
    known = [each for each in scores if each is not None]
    return fmean(known) if known else None
