"""What the tasks share that answer about a whole image: with a class, findings or a number.

All three have a linear head that can be solved from sums, and the same evidence. Their truths are
a matrix with a column for each of the head's rows, in which NaN is unknown.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from fedwild.config.schema import Config, TaskOptions
from fedwild.data.classes import class_key
from fedwild.data.contract import Examples
from fedwild.documents import Notes
from fedwild.errors import InputError, suggest
from fedwild.messages.wire import Channel, Payload, scalars
from fedwild.methods.calibration import calibration_options
from fedwild.training.task import Metrics, Task, mean_of
from fedwild.trust import diagnostics, estimates
from fedwild.trust.calibration import threshold_channels
from fedwild.trust.decision import DECISION, Decision, positive_probability
from fedwild.trust.estimates import Estimate
from fedwild.trust.quantiles import conformal_rank
from fedwild.trust.risk import margin_channel
from models.network import RULED_OUT

Warn = Callable[[str], None]
FEWEST_POSITIVES = 19


def outputs_of(heads: Tensor, features: Tensor) -> Tensor:
    """Return what a head, or each of several, says of each example."""
    return features.to(heads) @ heads[..., :-1].mT + heads[..., None, :, -1]


def knows(head: Tensor) -> Tensor:
    """Say which of a head's rows are not ruled out."""
    return (head[..., -1] != RULED_OUT) | head[..., :-1].any(dim=-1)


class Figure(NamedTuple):
    """A score, of which more is better, and its variance over samples of the same size."""

    value: float
    variance: float


class HeadSolver:
    """Solves and judges a task's heads. A head has a row for each output, with its bias last."""

    metric: ClassVar[str]
    """What its `figure` is."""

    def sums(self, features: Tensor, truths: Tensor, least: int) -> Channel:
        """Return additive statistics, none of which shows a group of under `least` examples."""
        raise NotImplementedError

    def images(self, sums: Channel) -> float:
        """Return how many examples some sums are over."""
        return float(sums["images"])

    def solve(self, sums: Channel, shrinkages: tuple[float, ...], config: Config) -> Tensor:
        """Return a head for each shrinkage."""
        raise NotImplementedError

    def scores(self, outputs: Tensor, truths: Tensor, least: int) -> Channel:
        """Return the additive counts by which a head is judged."""
        raise NotImplementedError

    def figure(self, scores: Channel, head: Tensor) -> Figure | None:
        """Return how good a head is at what it knows, if those counts define that."""
        raise NotImplementedError

    def validation(self, scores: Channel) -> Metrics:
        """Return the metrics of those counts."""
        raise NotImplementedError

    def calibrated(self, head: Tensor, scores: Channel) -> Tensor:
        """Return the head with whatever correction such counts call for."""
        return head

    def stand_in(self, head: Tensor, final: Tensor, everything: Channel, left: Channel) -> Tensor:
        """Return a head that was solved without the sums `left`, on the scale of the final one."""
        return head

    def blend(self, shared: Tensor, own: Tensor, weight: float) -> Tensor:
        """Return a head between two. A row that only one of them knows is that one's."""
        both = shared.lerp(own, weight).where(knows(own)[:, None], shared)
        return both.where(knows(shared)[:, None], own)

    def head_in(self, weights: Channel) -> Tensor:
        """Return a model's head."""
        return torch.cat([weights["head.weight"], weights["head.bias"][:, None]], dim=1)

    def with_head(self, weights: Channel, head: Tensor) -> Channel:
        """Return a model's weights with another head."""
        return weights | {
            "head.weight": head[:, :-1].contiguous(),
            "head.bias": head[:, -1].clone(),
        }


class Suspicion(NamedTuple):
    """How far each image's label is from what the model expects."""

    score: Tensor
    is_likely_wrong: Tensor
    given: list[str]
    expected: list[str]


class WholeImageTask(Task[TaskOptions]):
    """Its `scores` are the predictions under `score_key`: probabilities, or the value."""

    solver: ClassVar[HeadSolver]

    @property
    def outputs(self) -> int:
        """The rows of its head."""
        return len(self.classes)

    def no_truths(self) -> Tensor:
        """Return the truths, or the scores, of no examples."""
        return torch.zeros(0, self.outputs, dtype=torch.float64)

    def truths(self, examples: Examples) -> Tensor:
        """Return what is known of each example."""
        raise NotImplementedError

    def scores_of(self, outputs: Tensor) -> Tensor:
        """Return the scores for a head's outputs."""
        raise NotImplementedError

    def of_patients(self, truths: Tensor, patients: Tensor) -> Tensor:
        """Return each patient's truths."""
        raise NotImplementedError

    def resampled(self, outputs: Tensor, truths: Tensor, weights: Tensor) -> dict[str, Tensor]:
        """Return the main metrics under each row of weights for the examples. NaN is undefined."""
        raise NotImplementedError

    def suspicion(self, outputs: Tensor, truths: Tensor) -> Suspicion:
        """Return which labels may be wrong, by outputs that were not fitted to them."""
        raise NotImplementedError

    def case_counts(
        self, scores: Tensor, truths: Tensor, patients: Tensor, decision: Decision, least: int
    ) -> Channel:
        """Return the additive counts behind the clinical figures."""
        raise NotImplementedError

    def case_figures(self, counts: Channel, confusion: Tensor | None = None) -> Notes:
        """Return a score's `n`, `metrics` and whatever else the counts give."""
        raise NotImplementedError

    def decision_counts(
        self, scores: Tensor, truths: Tensor, config: Config, least: int
    ) -> Channel:
        """Return the additive counts from which the guard's `Decision` is fitted."""
        raise NotImplementedError

    def decision_channel(self, counts: Channel, config: Config, warn: Warn) -> Channel:
        """Return that decision. It is empty if the counts give none."""
        raise NotImplementedError


def calibrated_channels(task: Task[Any], counts: Channel, config: Config, warn: Warn) -> Payload:
    """Return a guard's thresholds and, if the task and the counts give one, its decision."""
    channels = threshold_channels(counts, calibration_options(config), warn)
    if isinstance(task, WholeImageTask) and (own := task.decision_channel(counts, config, warn)):
        channels[DECISION] = own
    if channels and "risk_cases" in counts:
        risk = calibration_options(config).miscoverage
        channels |= {DECISION: own} if (own := margin_channel(counts, risk, warn)) else {}
    return channels


class YesNoTask(WholeImageTask):
    """It asks one question for each class or finding, and a last one for the operating point."""

    are_exclusive: ClassVar[bool]

    def said(self, scores: Tensor, decided: dict[str, Tensor]) -> Tensor:
        """Return the model's yes or no for each class or finding."""
        raise NotImplementedError

    def members(self, config: Config) -> Tensor:
        """Say which classes are the operating point's positive, or raise InputError."""
        keys = [*map(class_key, self.classes)]
        for name in (each for each in config.decision.positive if class_key(each) not in keys):
            noun, hint = self.options.class_nouns[0], suggest(name, self.classes)
            raise InputError(f"decision.positive: the sites have no {noun} '{name}'. {hint}")
        wanted = set(map(class_key, config.decision.positive))
        if self.are_exclusive and len(wanted) == len(keys):
            raise InputError("decision.positive names every class. Leave the negative ones out.")
        return torch.tensor([key in wanted for key in keys])

    def of_patients(self, truths: Tensor, patients: Tensor) -> Tensor:
        """A patient has whatever any of their images shows."""
        none = truths.new_full((len(patients.unique()), truths.shape[1]), -1)
        most = none.scatter_reduce(
            0, patients[:, None].expand_as(truths), truths.nan_to_num(-1), "amax"
        )
        return most.where(most >= 0, torch.nan)

    def case_counts(
        self, scores: Tensor, truths: Tensor, patients: Tensor, decision: Decision, least: int
    ) -> Channel:
        decided = decision(scores)
        said = self.said(scores, decided)
        is_right = ((said == truths) | truths.isnan()).all(dim=1)
        answers = torch.stack([is_right, ~is_right], dim=1)
        members = torch.zeros(self.outputs) if decision.members is None else decision.members
        scores, truths = self._with_positive(scores, truths, members > 0)
        said = torch.cat([said, decided.get("positive", is_right)[:, None]], dim=1)
        return diagnostics.question_counts(scores, truths, said, patients, least) | {
            "answers": answers.sum(dim=0).double(),
            "answer_products": diagnostics.patient_products(answers, patients),
        }

    def case_figures(self, counts: Channel, confusion: Tensor | None = None) -> Notes:
        cells: list[Tensor | None] = [None] * self.outputs
        if confusion is not None and confusion.any():
            hits, true, said = confusion.diagonal(), confusion.sum(dim=1), confusion.sum(dim=0)
            rest = confusion.sum() - true - said + hits
            cells = [*torch.stack([hits, true - hits, said - hits, rest], dim=1)]
        rows = [diagnostics.question_figures(counts, at, own) for at, own in enumerate(cells)]
        figures: Notes = {
            "n": round(float(counts["answers"].sum())),
            "metrics": {name: mean_of(row[name] for row in rows) for name in ("auroc", "auprc")},
            "by_class": dict(zip(self.classes, rows, strict=True)),
            "design_effect": diagnostics.design_effect(
                counts["answers"], counts["answer_products"]
            ),
        }
        if self.are_exclusive:
            figures["metrics"]["balanced_accuracy"] = mean_of(row["sensitivity"] for row in rows)
        elif ranked := [row for row in rows if row["auroc"] is not None]:
            mean = estimates.mean_of(
                [Estimate(r["auroc"], r["n"], (*r["intervals"]["auroc"],)) for r in ranked]
            )
            verdict = {"interval": mean.ends, "guessing": 0.5, "is_better": mean.low > 0.5}
            figures["against_guessing"] = {"metric": "auroc", **verdict}
        if counts["cells"][-1].any():
            figures["decision"] = diagnostics.question_figures(counts, self.outputs)
        return figures

    def decision_counts(
        self, scores: Tensor, truths: Tensor, config: Config, least: int
    ) -> Channel:
        """`positive` has two rows: for heads that know every positive class, and for the rest."""
        if not config.decision.positive:
            return {}
        members = self.members(config)
        is_whole = (scores[:, members] > 0).all(dim=1, keepdim=True)
        probability, truth = (each[:, -1:] for each in self._with_positive(scores, truths, members))
        both = truth.where(torch.cat([is_whole, ~is_whole], dim=1), torch.nan)
        histograms = diagnostics.score_histograms(probability.expand_as(both), both)
        return {"positive": diagnostics.banded(histograms, least).double()}

    def decision_channel(self, counts: Channel, config: Config, warn: Warn) -> Channel:
        if not config.decision.positive:
            return {}
        histogram, wanted = counts["positive"][0], config.decision.sensitivity_or_default
        # A head that lacks one of the classes puts their sum too low, so it counts only if it must.
        if histogram[1].sum() < FEWEST_POSITIVES:
            histogram = counts["positive"].sum(dim=0)
        if not (positives := round(float(histogram[1].sum()))):
            warn(
                "No image that could set the operating point is positive, so the model has none. "
                "Add positive images, or raise data.calibration_share."
            )
            return {}
        if conformal_rank(positives, round(1 - wanted, 12)) > positives:
            warn(
                f"{positives} positive images are too few to promise a sensitivity of "
                f"{wanted:.0%}, so the threshold is the lowest of their scores. Add some."
            )
        threshold = diagnostics.threshold_for(histogram, wanted)
        sensitivity, specificity = diagnostics.rates_at(histogram, threshold)
        return {"members": self.members(config).double()} | scalars(
            threshold=threshold,
            target_sensitivity=wanted,
            positives=positives,
            calibration_sensitivity=sensitivity,
            calibration_specificity=specificity,
        )

    def _with_positive(
        self, scores: Tensor, truths: Tensor, members: Tensor
    ) -> tuple[Tensor, Tensor]:
        probability = positive_probability(scores, members, are_exclusive=self.are_exclusive)
        is_positive = (truths[:, members] == 1).any(dim=1)
        is_known = (is_positive | ~truths[:, members].isnan().any(dim=1)) & members.any()
        truth = is_positive.double().where(is_known, torch.nan)
        return torch.column_stack([scores, probability]), torch.column_stack([truths, truth])
