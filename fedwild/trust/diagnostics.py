"""Diagnostic figures for questions with a yes or a no, from counts that add up across sites.

A question is whether an image is of one class, shows one finding, or is positive. Intervals are
95% ones. They count a patient's images as fewer, by the design effect (Rao and Scott, 1992).
"""

import math

import torch
from scipy.optimize import brentq
from torch import Tensor

from fedwild.documents import Notes
from fedwild.messages.wire import Channel
from fedwild.trust.calibration import BINS_IN_BAND, ODDS_EDGES
from fedwild.trust.estimates import Z, wilson
from fedwild.trust.quantiles import conformal_rank

BINS = len(ODDS_EDGES) + 1
MIDDLES = torch.cat([ODDS_EDGES[:1], (ODDS_EDGES[:-1] + ODDS_EDGES[1:]) / 2, ODDS_EDGES[-1:]])
"""Each bin's log odds."""
CALIBRATION_BINS = 10
HIT, MISS, FALSE_ALARM, CLEARED = range(4)
RATES = {
    "sensitivity": (HIT, MISS),
    "specificity": (CLEARED, FALSE_ALARM),
    "ppv": (HIT, FALSE_ALARM),
    "npv": (CLEARED, MISS),
}
"""Each is the first count's share of both."""


def score_histograms(probabilities: Tensor, truths: Tensor) -> Tensor:
    """Count each question's negatives and positives by log odds. A NaN truth is not counted."""
    bins = torch.bucketize(probabilities.double().clamp(0, 1).logit().contiguous(), ODDS_EDGES)
    rows = 2 * torch.arange(truths.shape[1], device=truths.device) + (truths == 1)
    counts = torch.bincount(
        (rows * BINS + bins)[~truths.isnan()], minlength=rows.shape[1] * 2 * BINS
    )
    return counts.view(-1, 2, BINS).float()


def banded(histograms: Tensor, least: int) -> Tensor:
    """Return them as they may leave: a row of few images is spread evenly over wide bands."""
    bands = (torch.arange(BINS) + BINS_IN_BAND - 1) // BINS_IN_BAND
    totals = torch.zeros_like(histograms).index_add_(-1, bands, histograms)
    spread = totals[..., bands] / torch.bincount(bands)[bands]
    return histograms.where(histograms.sum(dim=-1, keepdim=True) >= least, spread)


def question_counts(
    probabilities: Tensor, truths: Tensor, said: Tensor, patients: Tensor, least: int
) -> Channel:
    """Return all that the figures need. `patients` numbers each image's, from 0."""
    yes, no = truths == 1, truths == 0
    cells = torch.stack([yes & said, yes & ~said, no & said, no & ~said], dim=2)
    counts = {
        "histograms": banded(score_histograms(probabilities, truths), least),
        "cells": cells.sum(dim=0).double(),
        "products": cells.sum(dim=0).double().diag_embed(),
        "placements": torch.zeros(truths.shape[1], 2, 2, dtype=torch.float64),
    }
    for at in range(truths.shape[1] * (len(patients.unique()) < len(patients))):
        counts["products"][at] = patient_products(cells[:, at], patients)
        for side, (own, others) in enumerate([(no[:, at], yes[:, at]), (yes[:, at], no[:, at])]):
            if own.sum() >= least and others.any():
                scores = probabilities[:, at].contiguous()
                places = torch.searchsorted(scores[others].sort().values, scores[own]).double()
                places = (places - places.mean())[:, None] / others.sum()
                together = patient_products(places, patients[own]).sum()
                counts["placements"][at, side] = torch.stack([together, places.square().sum()])
    return counts


def patient_products(values: Tensor, patients: Tensor) -> Tensor:
    """Return the sum over patients of the outer products of their images' summed values."""
    totals = torch.zeros(int(patients.max()) + 1 if len(patients) else 0, values.shape[1])
    totals = totals.double().index_add_(0, patients, values.double())
    return totals.T @ totals


def design_effect(counts: Tensor, products: Tensor) -> float:
    """Return how many images are worth one independent one, for the first count's share of two."""
    first, total = float(counts[0]), float(counts.sum())
    if not total:
        return 1.0
    share, if_all_alike = first / total, float(products.sum()) / total
    contrast = products.new_tensor([1 - share, -share])
    measured = float(contrast @ products @ contrast) / (first * (1 - share) or 1)
    # Few errors cannot show whether they come in runs, so the worst case counts as two.
    rarer = min(first, total - first)
    return max(1.0, (rarer * measured + 2 * if_all_alike) / (rarer + 2))


def auroc_of(histogram: Tensor) -> float | None:
    """Return a question's AUROC. Images in one bin count as tied."""
    no, yes = histogram.double()
    pairs = float(no.sum() * yes.sum())
    return float((no.cumsum(dim=0) - no / 2) @ yes) / pairs if pairs else None


def auprc_of(histogram: Tensor) -> float | None:
    """Return a question's average precision."""
    no, yes = histogram.double().flip(1)
    if not (no.any() and yes.any()):
        return None
    # Whole images, since those that are spread over a band each lie in one place.
    found = (yes.cumsum(dim=0) - 1e-6).ceil()
    return float(yes @ (found / (found + no.cumsum(dim=0)).clamp_min(1))) / float(yes.sum())


def auroc_variance(auroc: float, positives: float, negatives: float) -> float:
    """Return Hanley and McNeil's variance, in Newcombe's (2006) symmetric form."""
    spread = (1 - auroc) / (2 - auroc) + auroc / (1 + auroc)
    pairs = max(1.0, positives) * max(1.0, negatives)
    return auroc * (1 - auroc) * (1 + max(0, (positives + negatives) / 2 - 1) * spread) / pairs


def _auroc_interval(auroc: float, positives: float, negatives: float) -> list[float]:
    def beyond(truth: float) -> float:
        return abs(truth - auroc) - Z * math.sqrt(auroc_variance(truth, positives, negatives))

    inside = min(max(auroc, 1e-9), 1 - 1e-9)
    return [
        brentq(beyond, inside, end) if beyond(inside) < 0 < beyond(end) else end for end in (0, 1)
    ]


def question_figures(counts: Channel, at: int, cells: Tensor | None = None) -> Notes:
    """Return one question's figures. `cells` are counts of answers over more images."""
    own, products, histogram = (counts[name][at] for name in ("cells", "products", "histograms"))
    cells = own if cells is None else cells
    hits, misses, alarms, cleared = (round(each) for each in cells.tolist())
    row: Notes = {"n": hits + misses, "negatives": alarms + cleared}
    intervals, effects = {}, {}
    for name, pair in ((name, list(pair)) for name, pair in RATES.items()):
        effects[name] = design_effect(own[pair], products[pair][:, pair])
        total = round(float(cells[pair].sum()))
        row[name] = round(float(cells[pair[0]])) / total if total else None
        if total:
            intervals[name] = wilson(row[name], total, effects[name]).ends
    row |= {"auroc": auroc_of(histogram), "auprc": auprc_of(histogram)}
    if row["auroc"] is not None:
        no, yes = (_independent_images(counts, at, side) for side in (0, 1))
        intervals["auroc"] = _auroc_interval(row["auroc"], yes, no)
        # Boyd, Eng and Page (2013) treat it as a share of the positives.
        intervals["auprc"] = wilson(row["auprc"], 1, 1 / yes).ends
    row |= _calibration(histogram.double())
    if row["observed"] is not None:
        sides = own.new_tensor([[1, 1, 0, 0], [0, 0, 1, 1]])
        effect = design_effect(sides @ own, sides @ products @ sides.T)
        intervals["observed"] = wilson(row["observed"], round(float(own.sum())), effect).ends
    return row | {"design_effect": effects["sensitivity"], "intervals": intervals}


def _independent_images(counts: Channel, at: int, side: int) -> float:
    """Return what the negatives or positives are worth to an AUROC (Obuchowski, 1997)."""
    pair = [HIT, MISS] if side else [FALSE_ALARM, CLEARED]
    images = max(1.0, float(counts["cells"][at, pair].sum()))
    if_all_alike = float(counts["products"][at][pair][:, pair].sum()) / images
    together, apart = counts["placements"][at, side].tolist()
    return images / max(1.0, min(together / apart if apart > 1e-9 else math.inf, if_all_alike))


def _calibration(histogram: Tensor) -> Notes:
    images, probabilities = histogram.sum(dim=0), MIDDLES.sigmoid()
    if not (total := float(images.sum())):
        return dict.fromkeys(("predicted", "observed", "ece", "brier"))
    bins = (probabilities * CALIBRATION_BINS).long().clamp_max(CALIBRATION_BINS - 1)
    gaps = torch.bincount(bins, images * probabilities - histogram[1])
    squares = histogram[0] @ probabilities**2 + histogram[1] @ (1 - probabilities) ** 2
    return {
        "predicted": float(images @ probabilities) / total,
        "observed": float(histogram[1].sum()) / total,
        "ece": float(gaps.abs().sum()) / total,
        "brier": float(squares) / total,
    }


def threshold_for(histogram: Tensor, sensitivity: float) -> float:
    """Return the probability that a new positive reaches that often, by the conformal rank.

    It is then lowered, as far as even odds, while that lets in no further negative.
    """
    no, yes = histogram.double()
    positives = round(float(yes.sum()))
    misses = max(0, positives - conformal_rank(positives, round(1 - sensitivity, 12)))
    first = int(torch.searchsorted(yes.cumsum(dim=0), misses + 1e-6))
    below = no[:first].nonzero()
    lowered = max(int(below[-1]) + 1 if len(below) else 0, min(first, BINS // 2))
    return float(ODDS_EDGES[lowered - 1].sigmoid()) if lowered else 0.0


def rates_at(histogram: Tensor, threshold: float) -> tuple[float, float]:
    """Return the sensitivity and the specificity that a threshold has on these images."""
    no, yes = histogram.double()
    reaches = MIDDLES.sigmoid() >= threshold
    return float(yes[reaches].sum() / yes.sum()), float(no[~reaches].sum() / no.sum().clamp_min(1))


LEAST_SLOPE = 0.05


def platt_scales(histograms: Tensor) -> tuple[Tensor, Tensor]:
    """Return each question's slope and shift, which turn its log odds into true ones.

    A question with few cases leans on the others' slope. No slope turns a ranking around.
    """
    histograms, ones = histograms.double(), torch.ones(len(histograms), dtype=torch.float64)
    cases = histograms.sum(dim=2).amin(dim=1)
    slopes, _ = _logistic_fit(histograms, ones, 1.0)
    usual = (slopes @ cases / cases.sum()).clamp_min(LEAST_SLOPE) if cases.any() else ones[0]
    slopes, _ = _logistic_fit(histograms, usual * ones, float(usual) / 2)
    slopes, shifts = _logistic_fit(histograms, slopes.clamp_min(LEAST_SLOPE), 1e-4)
    return slopes.where(cases > 0, 1), shifts.where(cases > 0, 0)


def _logistic_fit(histograms: Tensor, prior: Tensor, spread: float) -> tuple[Tensor, Tensor]:
    """Take Newton's steps, short enough not to overshoot, under a Gaussian prior on the slope."""
    inputs, images = torch.stack([MIDDLES, torch.ones_like(MIDDLES)]), histograms.sum(dim=1)
    start = torch.stack([prior, torch.zeros_like(prior)], dim=1)
    firmness, fit = prior.new_tensor([spread**-2, 0.01]), start.clone()
    for _ in range(100):
        said = (fit @ inputs).sigmoid()
        gradient = (images * said - histograms[:, 1]) @ inputs.T + firmness * (fit - start)
        curvature = (images * said * (1 - said))[:, None] * inputs @ inputs.T + firmness.diag()
        step = torch.linalg.solve(curvature, gradient)
        fit -= step / (2 * step.norm(dim=1, keepdim=True)).clamp_min(1)
    return fit[:, 0], fit[:, 1]
