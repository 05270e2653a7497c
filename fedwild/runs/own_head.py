"""Fits a finished model's head and thresholds to one site, with folds of its patients."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedwild.config.schema import Config
from fedwild.messages.wire import Payload
from fedwild.methods.calibration import calibration_options
from fedwild.methods.closed_form import CLEAR_GAIN, ClosedFormOptions
from fedwild.runs.trained_model import TrainedModel
from fedwild.tasks.evidence import numbered
from fedwild.tasks.whole_image import Warn, WholeImageTask, outputs_of
from fedwild.trust.calibration import (
    DETECTOR_LIMITS,
    calibration_counts,
    grid_losses,
    temperature_channels,
    threshold_channels,
)
from fedwild.trust.decision import DECISION
from fedwild.trust.guard import STAMPS, Guard, add_to_guard
from fedwild.trust.quantiles import conformal_rank
from fedwild.trust.readings import Reading

FOLDS = 5
WEIGHTS = (0, 0.25, 0.5, 0.75, 1)
RESAMPLES = 400
MOST_WEIGHTS_AT_ONCE = 2**22


def folds_of(units: NDArray[np.uint64]) -> list[Tensor]:
    """Say which examples each fold has. A patient's are all in one."""
    fold_of = numbered(units) % FOLDS
    return [fold_of == fold for fold in fold_of.unique()] if fold_of.any() else []


def compared(
    task: WholeImageTask, outputs: Sequence[Tensor], truths: Tensor, units: NDArray[np.uint64]
) -> dict[str, Tensor]:
    """Return each metric with a row for each model: as measured, then on resamples of patients."""
    patients, generator = numbered(units), torch.Generator().manual_seed(0)
    once = torch.ones(RESAMPLES, int(patients.max()) + 1)
    draws = torch.cat([once[:1], torch.poisson(once, generator)])
    chunks = [
        [task.resampled(each, truths, some[:, patients].double()) for each in outputs]
        for some in draws.split(max(1, MOST_WEIGHTS_AT_ONCE // len(patients)))
    ]
    return {
        name: torch.cat([torch.stack([each[name] for each in chunk]) for chunk in chunks], dim=1)
        for name in chunks[0][0]
    }


class Blend(NamedTuple):
    """A head between the shared one and a site's own."""

    weight: float
    """Of the site's own head. It is 0 unless some other was clearly better."""
    head: Tensor
    outputs: Tensor
    """For each example in a fold, those of such a head that was solved without it."""
    before: dict[str, float | None]
    after: dict[str, float | None]
    """The cross-validated metrics at the best weight, whether or not it is used."""


class OwnHeads:
    """The head that a site can solve alone, at the shrinkage that its own folds choose."""

    def __init__(
        self,
        task: WholeImageTask,
        config: Config,
        features: Tensor,
        truths: Tensor,
        units: NDArray[np.uint64],
        folds: Sequence[Tensor],
    ) -> None:
        self._task, self._features, self._folds = task, features, folds
        self.judged = torch.stack(list(folds)).any(dim=0)
        """The examples that are in a fold."""
        self._truths, self._units = truths[self.judged], units[self.judged.numpy()]
        options = cast(ClosedFormOptions, config.methods.get("closed_form", ClosedFormOptions()))
        kept = [~rows for rows in (*folds, torch.zeros_like(self.judged))]
        self._sums = [task.solver.sums(features[rows], truths[rows], 1) for rows in kept]
        heads = torch.stack([task.solver.solve(s, options.shrinkages, config) for s in self._sums])
        scores = self._compared([self._outputs(each) for each in heads.unbind(dim=1)])[1][:, 0]
        self._heads = heads[
            :, int(scores.argmax()) if scores.max() >= scores[0] + CLEAR_GAIN else 0
        ]
        self.head = self._heads[-1]

    def blended(self, shared: Tensor, others: Tensor | None = None, share: float = 0) -> Blend:
        """Return the blend with the shared head that the folds find best.

        If the shared head has seen the folds, give the head of the `others`, and this site's
        `share` of the images. Their blend at that share then stands in for it.
        """
        solver, prior = self._task.solver, shared if others is None else others

        def blend(head: Tensor, at: int, weight: float) -> Tensor:
            none = {name: 0 * each for name, each in self._sums[at].items()}
            own = solver.stand_in(self._heads[at], head, self._sums[at], none)
            return solver.blend(head, own, weight) if weight else head

        outputs = [
            self._outputs(
                [blend(prior, at, share + (1 - share) * w) for at in range(len(self._folds))]
            )
            for w in WEIGHTS
        ]
        metrics, scores = self._compared(outputs)
        best = int(scores[:, 0].argmax())
        gains = scores[best] - scores[0]
        chosen = best if gains[0] >= max(CLEAR_GAIN, float(gains[1:].std())) else 0
        before, after = (
            {
                name: None if each[at, 0].isnan() else float(each[at, 0])
                for name, each in metrics.items()
            }
            for at in (0, best)
        )
        weight = WEIGHTS[chosen]
        return Blend(weight, blend(shared, -1, weight), outputs[chosen], before, after)

    def _outputs(self, heads: Sequence[Tensor] | Tensor) -> Tensor:
        outputs = torch.zeros(len(self._features), self._task.outputs)
        for head, rows in zip(heads, self._folds, strict=False):
            outputs[rows] = outputs_of(head, self._features[rows])
        return outputs[self.judged]

    def _compared(self, outputs: Sequence[Tensor]) -> tuple[dict[str, Tensor], Tensor]:
        """Return the metrics and their mean, which is steadier than balanced accuracy alone."""
        metrics = compared(self._task, outputs, self._truths, self._units)
        return metrics, torch.stack(list(metrics.values())).mean(dim=0).nan_to_num()


def images_needed(alpha: float) -> int:
    """Return the fewest calibration images from which a threshold with that error can be set."""
    return next(images for images in count(1) if conformal_rank(images, alpha) <= images)


def with_blend(
    trained: TrainedModel, task: WholeImageTask, blend: Blend, reading: Reading, truths: Tensor
) -> tuple[TrainedModel, Reading, Tensor]:
    """Return the model with that head, and the reading and the scores that stand for its own.

    Its probabilities are calibrated on the folds. Its thresholds are still the old ones.
    """
    solver, outputs = task.solver, blend.outputs
    scores = solver.scores(outputs, truths, 1)
    head = solver.calibrated(blend.head, scores)
    as_head = torch.eye(task.outputs, task.outputs + 1)
    outputs = outputs_of(solver.calibrated(as_head, scores), outputs)
    weights = solver.with_head(trained.weights, head)
    channels = {name: each for name, each in trained.guard.items() if name != STAMPS}
    if reading.logits.shape[1]:
        reading = reading._replace(logits=outputs, draws=outputs[:, None])
        losses = grid_losses(reading.draws, truths.argmax(dim=1))
        channels |= temperature_channels(losses, lambda warning: None)
    guard = Payload()
    add_to_guard(guard, channels, weights)
    temperature = Guard.of(trained.config, guard).temperature
    fitted = replace(trained, weights=weights, guard=guard)
    return fitted, reading, task.scores_of(outputs / temperature)


def with_thresholds(
    trained: TrainedModel, reading: Reading, labels: Tensor, keep_detector: bool, warn: Warn
) -> TrainedModel:
    """Return the model with the thresholds that these images, which it never saw, give."""
    counts = calibration_counts(Guard.of(trained.config, trained.guard), reading, labels)
    channels = threshold_channels(counts, calibration_options(trained.config), warn)
    if keep_detector and "thresholds" in trained.guard:
        channels["thresholds"] |= {k: trained.guard["thresholds"][k] for k in DETECTOR_LIMITS}
    return _with_channels(trained, channels)


def with_decision(
    trained: TrainedModel, task: WholeImageTask, scores: Tensor, truths: Tensor, warn: Warn
) -> TrainedModel:
    """Return the model with the decision that these images give. What they cannot give stays."""
    config, old = trained.config, trained.guard.get(DECISION, {})
    counts = task.decision_counts(scores, truths, config, 1)
    new = task.decision_channel(counts, config, warn)
    if "finding_thresholds" in old:
        has_cases = counts["findings"].sum(dim=2).amin(dim=1) > 0
        new["finding_thresholds"] = new["finding_thresholds"].where(
            has_cases, old["finding_thresholds"]
        )
    return _with_channels(trained, {DECISION: old | new} if old | new else {})


def _with_channels(trained: TrainedModel, channels: Payload) -> TrainedModel:
    guard = dict(trained.guard)
    add_to_guard(guard, channels, trained.weights)
    return replace(trained, guard=guard)
