"""One pass over labelled examples, and the counts of how a guard treats them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fedwild.data.contract import Examples
from fedwild.messages.wire import Channel, scalars
from fedwild.training.task import Batch, Predictions, Task, batches
from fedwild.trust.guard import EDGE_STEPS, Guard, Verdict
from fedwild.trust.quantiles import histogram
from fedwild.trust.readings import Probe, Reading, joined, log_probabilities
from fedwild.trust.risk import MARGIN_COUNTS, margin_counts, margin_metrics

CONFIDENCE_BINS = 15
MOST_CLASSES_IN_MATRIX = 50
SHARES = ("flagged", "coverage", "set_size", "empty_sets", "needs_review")
"""Metrics that are a count over the images judged. They depend on the thresholds."""
OF_SETS = ("coverage", "set_size", "empty_sets")


def trust_counts(guard: Guard, verdict: Verdict, labels: Tensor) -> Channel:
    """Return the additive counts of some verdicts."""
    metric_state, sets = empty_trust_counts(), verdict.prediction_set
    if has_labels := sets.shape[1] > 0:
        metric_state["reliability"] = reliability_bins(verdict.probabilities, labels)
    if not guard.is_calibrated:
        return metric_state
    metric_state |= scalars(
        judged=len(labels),
        flagged=int(verdict.is_ood.sum()),
        needs_review=int(verdict.needs_review.sum()),
    )
    if has_labels:
        metric_state |= scalars(
            coverage=int(sets.gather(1, labels[:, None]).sum()),
            set_size=int(sets.sum()),
            empty_sets=int((~sets.any(dim=1)).sum()),
        )
    return metric_state | {"ood_histogram": histogram(verdict.ood_score, guard.ood_edges())}


def empty_trust_counts() -> Channel:
    """Return the counts for no images."""
    return {
        **scalars(**dict.fromkeys(("judged", "left_out", *SHARES, *MARGIN_COUNTS), 0)),
        "reliability": torch.zeros(3, CONFIDENCE_BINS, dtype=torch.float64),
        "ood_histogram": torch.zeros(len(EDGE_STEPS) + 1, dtype=torch.float64),
    }


def reliability_bins(probabilities: Tensor, labels: Tensor) -> Tensor:
    """Return, by confidence, the number of images, their summed confidence and the number right."""
    confidence, predicted = probabilities.double().max(dim=1)
    bins = (confidence * CONFIDENCE_BINS).long().clamp(0, CONFIDENCE_BINS - 1)
    terms = torch.stack([torch.ones_like(confidence), confidence, predicted == labels])
    return torch.zeros(3, CONFIDENCE_BINS, dtype=torch.float64).index_add_(1, bins, terms)


def confusion_counts(guard: Guard, verdict: Verdict, labels: Tensor) -> Channel:
    """Return how often each true class, a row, was given each label, and was in its set."""
    classes = verdict.probabilities.shape[1]
    said = verdict.probabilities.argmax(dim=1)
    counts = torch.bincount(labels * classes + said, minlength=classes**2).view(classes, classes)
    confusion = empty_confusion(classes) | {"counts": counts.double()}
    if guard.is_calibrated:
        is_covered = verdict.prediction_set.gather(1, labels[:, None]).flatten()
        confusion["sets"] += counts.sum(dim=1)
        confusion["covered"] += torch.bincount(labels[is_covered], minlength=classes)
    return confusion


def empty_confusion(classes: int) -> Channel:
    """Return the counts for no images."""
    shapes = {"counts": (classes, classes), "sets": (classes,), "covered": (classes,)}
    return {name: torch.zeros(shape, dtype=torch.float64) for name, shape in shapes.items()}


def trust_metrics(metric_state: Channel) -> dict[str, float | None]:
    """Return the calibration error and the `SHARES`; None where nothing was counted."""
    images, confidence, right = metric_state["reliability"]
    error = _ratio((confidence - right).abs().sum(), images.sum())
    # Every judged image of a task with labels has a set, if only an empty one.
    has_sets = bool(metric_state["set_size"] + metric_state["empty_sets"])
    return {"ece": error} | {
        name: _ratio(metric_state[name], metric_state["judged"])
        if has_sets or name not in OF_SETS
        else None
        for name in SHARES
    }


def all_metrics(task: Task[Any], metric_state: Channel, trust: Channel) -> dict[str, float | None]:
    """Return the task's metrics and the guard's. A task may measure a coverage of its own."""
    own = task.metrics(metric_state) | margin_metrics(trust)
    return own | {name: each for name, each in trust_metrics(trust).items() if name not in own}


def breakdown(metric_state: Channel, confusion: Channel, classes: Sequence[str]) -> dict[str, Any]:
    """Return the tables behind the metrics, without those that nothing was counted for."""
    tables: dict[str, Any] = {}
    if (matrix := confusion["counts"].round()).any():
        rates, sets, covered = class_rates(matrix), confusion["sets"].round(), confusion["covered"]
        if sets.any():
            for row, given, held in zip(rates, sets, covered.round(), strict=True):
                row |= {"sets": int(given), "coverage": _ratio(held, given)}
        tables["by_class"] = dict(zip(classes, rates, strict=True))
        if len(classes) <= MOST_CLASSES_IN_MATRIX:
            tables["confusion"] = [_whole(row) for row in matrix]
    images, confidence, right = metric_state["reliability"]
    if images.any():
        tables["reliability"] = {
            "n": _whole(images),
            "confidence": list(map(_ratio, confidence, images)),
            "accuracy": list(map(_ratio, right, images)),
        }
    if metric_state["judged"]:
        tables["ood_histogram"] = _whole(metric_state["ood_histogram"])
    return tables


def class_rates(matrix: Tensor) -> list[dict[str, float | None]]:
    """Return each class's sensitivity and specificity, with the images that they rest on."""
    positives, hits = matrix.sum(dim=1), matrix.diagonal()
    negatives, false_alarms = matrix.sum() - positives, matrix.sum(dim=0) - hits
    return [
        {
            "n": int(positives[index]),
            "sensitivity": _ratio(hits[index], positives[index]),
            "negatives": int(negatives[index]),
            "specificity": _ratio(negatives[index] - false_alarms[index], negatives[index]),
        }
        for index in range(len(matrix))
    ]


def _ratio(part: Tensor, whole: Tensor) -> float | None:
    return float(part / whole) if whole else None


def _whole(counts: Tensor) -> list[int]:
    return [round(each) for each in counts.tolist()]


class Scored(NamedTuple):
    """What a model made of some labelled examples."""

    metric_state: Channel
    reading: Reading
    labels: Tensor
    scores: Tensor
    """The task's `case_scores`."""


@torch.no_grad()
def answer(
    probe: Probe, guard: Guard, task: Task[Any], images: Tensor
) -> tuple[Predictions, Reading]:
    """Return a batch's predictions, and its reading on the CPU. Probabilities are the guard's."""
    forward, reading = probe.observe(images)
    probabilities = log_probabilities(reading.draws, guard.temperature).exp()
    predictions = task.predict(probe.network, forward) | {"probabilities": probabilities}
    if task.score_key:
        predictions |= guard.decision(predictions[task.score_key])
    return predictions, reading.on_cpu()


def score(
    probe: Probe,
    guard: Guard,
    task: Task[Any],
    examples: Examples,
    watch: Callable[[Predictions, Batch], None] | None = None,
) -> Scored:
    """Return the examples' metric state, reading and labels. `watch` is shown each batch."""
    readings, labels, scores = [], [], []

    def scored() -> Iterator[tuple[Predictions, Batch]]:
        for batch in batches(task, examples, probe.device):
            predictions, reading = answer(probe, guard, task, batch.images)
            readings.append(reading)
            labels.append(batch.labels.cpu())
            scores.append(task.case_scores(predictions, batch).cpu())
            if watch:
                watch(predictions, batch)
            yield predictions, batch

    metric_state = task.metric_state(scored())
    if not readings:
        none = torch.zeros(0, max(1, len(task.classes)) * bool(task.score_key))
        return Scored(metric_state, *probe.read_labelled(task, examples), none)
    return Scored(metric_state, joined(readings), torch.cat(labels), torch.cat(scores))


def all_trust_counts(task: Task[Any], guard: Guard, scored: Scored, least: int = 1) -> Channel:
    """Return the counts of how the guard treated scored images, with those of any margin."""
    counts = trust_counts(guard, guard(scored.reading), scored.labels)
    if task.options.scores_cases():
        counts |= margin_counts(scored.scores, guard.decision.margin, least)
    return counts
