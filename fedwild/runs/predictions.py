"""One image's prediction, as `fedwild predict` and `fedwild.load` both give it."""

import math
from collections.abc import Sequence

from fedwild.tasks.describer import Answer, Describer, Fields

Prediction = Fields


def prediction_of(path: str | None, answer: Answer, describers: Sequence[Describer]) -> Prediction:
    """Return plain values, fit for JSON."""
    parts = [
        *(each.fields(answer) for each in describers),
        _flags(answer),
        *(each.last_fields(answer) for each in describers),
    ]
    return {"path": path} | {key: value for part in parts for key, value in part.items()}


def _flags(answer: Answer) -> Fields:
    """What needs a detector or thresholds is None if there are none."""
    verdict, guard, shift = answer.verdict, answer.guard, None
    if verdict.is_ood and guard.tells_shifts_apart:
        shift = "covariate" if verdict.is_covariate else "semantic"
    return {
        "ood_score": None if math.isnan(score := float(verdict.ood_score)) else score,
        "is_ood": bool(verdict.is_ood) if guard.is_calibrated else None,
        "needs_review": bool(verdict.needs_review) if guard.is_calibrated else None,
        "shift": shift,
    }
