"""Conformal risk control (Angelopoulos et al., ICLR 2024) on missed pixels and missed objects.

A model's *margin* is all that it gives a probability of at least one threshold. Calibration sets
that threshold so that, on average over images like the calibration images, the margin misses at
most `calibration.miscoverage` of an image's objects, or of each of its classes' pixels. Images
without any object are not counted. It is no promise for a single image, or for a new site.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fedwild.messages.wire import Channel, scalars

THRESHOLDS = torch.linspace(-9, 0, 91).sigmoid()
CURVES = ("found", "hits", "size")
"""What an image has at each threshold: the share of its objects within the margin, or NaN if it has
none; how many pixels or boxes of the margin are right; and how many it has."""
MARGIN_COUNTS = ("margin_cases", *(f"margin_{name}" for name in CURVES))


def at_least(scores: Tensor) -> Tensor:
    """Return how many of the scores reach each of the `THRESHOLDS`."""
    bins = torch.bucketize(scores.flatten().float(), THRESHOLDS, right=True)
    return bins.bincount(minlength=len(THRESHOLDS) + 1).flip(0).cumsum(0).flip(0)[1:].double()


def step_of(threshold: float) -> int:
    """Return a margin's place among the `THRESHOLDS`."""
    return int((THRESHOLDS - threshold).abs().argmin())


def risk_counts(curves: Tensor, least: int) -> Channel:
    """Return the sum of some images' missed shares at each threshold, if they are enough."""
    found = _with_objects(curves, least)[:, 0]
    return scalars(risk_cases=len(found)) | {"risk_missed": (1 - found).sum(dim=0).clamp_min(0)}


def margin_channel(counts: Channel, risk: float, warn: Callable[[str], None]) -> Channel:
    """Return the highest threshold that would keep the risk even if one more image missed all."""
    cases = round(float(counts["risk_cases"]))
    if (is_safe := (counts["risk_missed"] + 1) / (cases + 1) <= risk).any():
        return scalars(margin=float(THRESHOLDS[is_safe].max()), risk=risk, risk_cases=cases)
    why = (
        "The model misses too much at any threshold, or they are too few"
        if cases
        else "None could be counted"
    )
    warn(
        f"There is no margin that misses at most {risk:.0%}, by the calibration images that have "
        f"objects. {why}. Add images, or raise data.calibration_share or calibration.miscoverage."
    )
    return {}


def margin_counts(curves: Tensor, threshold: float | None, least: int) -> Channel:
    """Return the additive counts of how a margin did on some test images."""
    if threshold is None or not len(own := _with_objects(curves, least)):
        return scalars(**dict.fromkeys(MARGIN_COUNTS, 0))
    at = step_of(threshold)
    _, hits, size = _by_curve(curves)[:, :, at].sum(dim=0).tolist()
    figures = len(own), float(own[:, 0, at].sum()), hits, size
    return scalars(**dict(zip(MARGIN_COUNTS, figures, strict=True)))


def margin_metrics(counts: Channel) -> dict[str, float | None]:
    """Return the metrics of such counts, or nothing if no image was counted."""
    cases, found, hits, size = (float(counts.get(name, 0)) for name in MARGIN_COUNTS)
    if not cases:
        return {}
    return {"margin_recall": found / cases, "margin_precision": hits / size if size else None}


def _by_curve(curves: Tensor) -> Tensor:
    return curves.double().reshape(len(curves), len(CURVES), len(THRESHOLDS))


def _with_objects(curves: Tensor, least: int) -> Tensor:
    own = (rows := _by_curve(curves))[rows[:, 0, 0].isfinite()]
    return own if len(own) >= least else own[:0]
