"""One number for each image, with a conformal interval (Lei et al., 2018)."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedwild.config.schema import Config, TaskOptions
from fedwild.data.contract import Examples
from fedwild.documents import Notes
from fedwild.messages.wire import Channel, scalars
from fedwild.methods.calibration import calibration_options
from fedwild.tasks.whole_image import Figure, HeadSolver, Suspicion, Warn, WholeImageTask
from fedwild.training import ridge
from fedwild.training.task import Batch, Metrics, Predictions, ratio
from fedwild.trust.decision import Decision
from fedwild.trust.diagnostics import design_effect, patient_products
from fedwild.trust.estimates import Z, wilson
from fedwild.trust.quantiles import conformal_rank, histogram, score_at_rank
from models.network import Forward, Network, Parts
from models.vector_network import VectorNetwork

ERROR_EDGES = torch.linspace(-20, 25, 2251, dtype=torch.float64).exp()
"""Two percent apart, in whatever unit the values have."""
SUSPECT_DEVIATIONS = 4


class Regressor(VectorNetwork):
    """Its head works in standard units, which `target_scale` sets before training."""

    def __init__(self, parts: Parts) -> None:
        super().__init__(parts, 1)
        self.centre, self.spread = nn.Buffer(torch.zeros(1)), nn.Buffer(torch.ones(1))

    def forward(self, images: Tensor) -> Forward:
        forward = super().forward(images)
        return forward._replace(outputs=self.centre + self.spread * forward.outputs)


def error_sums(values: Tensor, truths: Tensor) -> Channel:
    """Return the sums behind the metrics. Signed ones are kept in two parts, neither negative."""
    truths = truths.double()
    errors = values.double() - truths
    terms = {"above": truths.relu(), "below": (-truths).relu(), "squares": truths**2}
    terms |= {"over": errors.relu(), "under": (-errors).relu(), "squared_errors": errors**2}
    return scalars(images=len(truths)) | {name: each.sum() for name, each in terms.items()}


def error_metrics(sums: Channel) -> Metrics:
    """Return R², MAE, RMSE and the mean signed error. R² is undefined if all values are equal."""
    if not (images := float(sums["images"])):
        return dict.fromkeys(("r2", "mae", "rmse", "bias"))
    squares, errors = float(sums["squares"]), float(sums["squared_errors"])
    variation = squares - float(sums["above"] - sums["below"]) ** 2 / images
    return {
        "r2": 1 - errors / variation if variation > 1e-12 * squares else None,
        "mae": float(sums["over"] + sums["under"]) / images,
        "rmse": math.sqrt(errors / images),
        "bias": float(sums["over"] - sums["under"]) / images,
    }


class ValueSolver(HeadSolver):
    """Ridge regression, judged by R². Its heads give values in the user's unit."""

    metric = "r2"

    def sums(self, features: Tensor, truths: Tensor, least: int) -> Channel:
        return ridge.target_sums(features, truths, least)

    def solve(self, sums: Channel, shrinkages: tuple[float, ...], config: Config) -> Tensor:
        return ridge.solve_ridge(sums, shrinkages).float()

    def scores(self, outputs: Tensor, truths: Tensor, least: int) -> Channel:
        return error_sums(outputs, truths)

    def figure(self, scores: Channel, head: Tensor) -> Figure | None:
        if (r2 := error_metrics(scores)["r2"]) is None:
            return None
        return Figure(r2, 4 * (1 - r2) ** 2 * min(1, abs(r2)) / float(scores["images"]))

    def validation(self, scores: Channel) -> Metrics:
        return error_metrics(scores)

    def head_in(self, weights: Channel) -> Tensor:
        head = super().head_in(weights) * weights["spread"]
        head[:, -1] += weights["centre"]
        return head

    def with_head(self, weights: Channel, head: Tensor) -> Channel:
        centred = torch.column_stack([head[:, :-1], head[:, -1] - weights["centre"]])
        return super().with_head(weights, centred / weights["spread"])


class Regression(WholeImageTask):
    """Huber's loss, in units of the values' spread."""

    score_key = "value"
    solver = ValueSolver()

    @staticmethod
    def build_model(options: TaskOptions, name: str, parts: Parts, classes: int) -> Network:
        """Return a model with one output."""
        return Regressor(parts)

    @property
    def headline(self) -> str:
        return "r2"

    @property
    def outputs(self) -> int:
        return 1

    def losses(self, model: Network, forward: Forward, batch: Batch) -> Tensor:
        truths = batch.annotations.get("value", forward.outputs).to(forward.outputs)
        errors = (forward.outputs - truths)[:, 0] / model.get_buffer("spread")
        return functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")

    def predict(self, model: Network, forward: Forward) -> Predictions:
        return {"value": forward.outputs}

    def empty_metric_state(self) -> Channel:
        return error_sums(self.no_truths(), self.no_truths()) | scalars(intervals=0, covered=0)

    def count(self, predictions: Predictions, batch: Batch) -> Channel:
        truths = batch.annotations["value"]
        covered = _covers(predictions, truths)
        held = scalars(intervals=len(covered), covered=int(covered.sum()))
        return error_sums(predictions["value"], truths) | held

    def sendable(self, metric_state: Channel, images: int, least: int) -> Channel:
        return metric_state if images >= least else self.empty_metric_state()

    def metrics(self, metric_state: Channel) -> Metrics:
        coverage = ratio(metric_state["covered"], metric_state["intervals"])
        return error_metrics(metric_state) | {"coverage": coverage}

    def truths(self, examples: Examples) -> Tensor:
        values = examples.annotations(np.arange(len(examples))).get("value")
        return self.no_truths() if values is None else torch.from_numpy(values)

    def scores_of(self, outputs: Tensor) -> Tensor:
        return outputs

    def of_patients(self, truths: Tensor, patients: Tensor) -> Tensor:
        return (torch.bincount(patients, truths[:, 0]) / torch.bincount(patients))[:, None]

    def resampled(self, outputs: Tensor, truths: Tensor, weights: Tensor) -> dict[str, Tensor]:
        centred = (truths - truths.mean())[:, 0]
        variation = weights @ centred**2 - (weights @ centred) ** 2 / weights.sum(dim=1)
        r2 = 1 - weights @ (outputs - truths)[:, 0] ** 2 / variation
        return {"r2": r2.where(variation > 1e-12 * float(centred @ centred), torch.nan)}

    def suspicion(self, outputs: Tensor, truths: Tensor) -> Suspicion:
        """The score is the error in standard deviations, which are taken from the median error."""
        errors = (outputs - truths)[:, 0].abs()
        scores = errors / (1.4826 * errors.median()).clamp_min(1e-12)
        given, expected = ([f"{v:.6g}" for v in each[:, 0].tolist()] for each in (truths, outputs))
        return Suspicion(scores, scores > SUSPECT_DEVIATIONS, given, expected)

    def case_counts(
        self, scores: Tensor, truths: Tensor, patients: Tensor, decision: Decision, least: int
    ) -> Channel:
        errors, covered = (scores - truths).abs(), _covers(decision(scores), truths)
        answers = torch.stack([covered, ~covered], dim=1)
        return error_sums(scores, truths) | {
            "error_products": patient_products(torch.cat([errors, errors**0], dim=1), patients),
            "answers": answers.sum(dim=0).double(),
            "answer_products": patient_products(answers, patients[: len(answers)]),
        }

    def case_figures(self, counts: Channel, confusion: Tensor | None = None) -> Notes:
        metrics, images, intervals = error_metrics(counts), float(counts["images"]), {}
        if (mae := metrics["mae"]) is not None:
            contrast = torch.tensor([1, -mae], dtype=torch.float64)
            spread = float(contrast @ counts["error_products"] @ contrast)
            reach = Z * math.sqrt(max(0, spread)) / images
            intervals["mae"] = [max(0.0, mae - reach), mae + reach]
        metrics["coverage"] = coverage = ratio(counts["answers"][0], counts["answers"].sum())
        effect = design_effect(counts["answers"], counts["answer_products"])
        if coverage is not None:
            intervals["coverage"] = wilson(coverage, round(images), effect).ends
        mean = ratio(counts["above"] - counts["below"], images)
        variation = float(counts["squares"]) / (images or 1) - (mean or 0) ** 2
        values = {"mean": mean, "deviation": math.sqrt(max(0, variation)) if images else None}
        figures = {"n": round(images), "metrics": metrics, "intervals": intervals, "values": values}
        if (r2 := metrics["r2"]) is None:
            return figures
        return figures | {
            "against_guessing": _against_guessing(
                r2, images**2 / float(counts["error_products"][1, 1])
            )
        }

    def decision_counts(
        self, scores: Tensor, truths: Tensor, config: Config, least: int
    ) -> Channel:
        return {"errors": histogram((scores - truths).abs().flatten(), ERROR_EDGES)}

    def decision_channel(self, counts: Channel, config: Config, warn: Warn) -> Channel:
        images, alpha = (
            round(float(counts["errors"].sum())),
            calibration_options(config).miscoverage,
        )
        reach = score_at_rank(counts["errors"], conformal_rank(images, alpha), ERROR_EDGES)
        if math.isinf(reach):
            warn(f"{images} calibration images are too few to give intervals. Add images.")
            return {}
        return scalars(half_width=reach)


def _against_guessing(r2: float, patients: float) -> Notes:
    """Fisher's interval for a correlation, squared. A negative R² is none, and has no interval."""
    middle, reach = (
        math.atanh(min(max(r2, 0), 1 - 1e-12) ** 0.5),
        Z / max(1e-6, patients - 3) ** 0.5,
    )
    low, high = (math.tanh(max(0, middle + side * reach)) ** 2 for side in (-1, 1))
    return {
        "metric": "r2",
        "interval": [low, high] if r2 > 0 else None,
        "guessing": 0,
        "is_better": low > 0,
    }


def _covers(predictions: Predictions, truths: Tensor) -> Tensor:
    """Say which intervals hold the true value. Without intervals, that is empty."""
    if "interval" not in predictions:
        return torch.zeros(0, dtype=torch.bool)
    low, high = predictions["interval"].T
    return (low <= truths[:, 0]) & (truths[:, 0] <= high)
