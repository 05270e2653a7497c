"""The temperature (Guo et al., 2017) and the thresholds, from what sites count and add up."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from fedwild.messages.wire import Channel, Payload, scalars
from fedwild.methods.calibration import CalibrationOptions
from fedwild.trust.guard import Guard
from fedwild.trust.quantiles import SCORE_EDGES, conformal_rank, histogram, score_at_rank
from fedwild.trust.readings import Reading, log_probabilities

LOG_TEMPERATURES = torch.linspace(-2.5, 2.5, 101, dtype=torch.float64)


def grid_losses(draws: Tensor, labels: Tensor) -> Channel:
    """Return the examples' summed negative log-likelihood at each temperature, and their errors."""
    draws = draws.double()
    losses = [
        -log_probabilities(draws, temperature).gather(1, labels[:, None]).sum()
        for temperature in LOG_TEMPERATURES.exp()
    ]
    errors = int((log_probabilities(draws).argmax(dim=1) != labels).sum())
    return {"losses": torch.stack(losses).clamp_min(0), **scalars(errors=errors)}


def no_losses() -> Channel:
    """Return the sums for no examples."""
    return {"losses": torch.zeros_like(LOG_TEMPERATURES), **scalars(errors=0)}


def temperature_channels(
    sums: Channel, warn: Callable[[str], None], left_out: bool = False
) -> Payload:
    """Return the guard's temperature: the vertex of the parabola through the lowest losses."""
    if not sums["losses"].any():
        warn(
            "No site has validation images enough for its min_images, so the temperature stays 1. "
            "Add images, or raise data.val_share."
        )
        return {}
    if sums["errors"] < 0.5:
        warn(
            "No validation image is misclassified, so nothing says how confident the model "
            "should be, and the temperature stays 1. Add images, or raise data.val_share."
        )
        return {}
    best = int(sums["losses"].argmin())
    position = LOG_TEMPERATURES[best]
    if 0 < best < len(LOG_TEMPERATURES) - 1:
        before, at, after = sums["losses"][best - 1 : best + 2]
        step = LOG_TEMPERATURES[1] - LOG_TEMPERATURES[0]
        position = position + step * (before - after) / (2 * (before - 2 * at + after))
    if left_out and position > 0:
        # Heads that lack a domain err more than the final one, which needs less softening.
        position = position / 2
    return {"temperature": scalars(value=float(position.exp()))}


REMEDY = "Add images, or raise data.calibration_share."
DETECTOR_LIMITS = ("ood", "semantic", "median", "false_alarms")
"""The entries of the thresholds that concern flagging, and not prediction sets."""
ODDS_EDGES = torch.linspace(-5, 5, 321, dtype=torch.float64).sinh()
"""Log odds from -74 to 74. Each class has a row of these bins, so they are kept few."""
BINS_IN_BAND = 8
"""A band spans at most six points of probability, about as a bin of confidence does."""


def calibration_counts(guard: Guard, reading: Reading, labels: Tensor) -> Channel:
    """Return the histograms of some calibration images' scores.

    `conformal` has a row for each true class, and a last one for images whose class is withheld.
    """
    ood, semantic = guard.thresholded_scores(reading)
    scores = guard.nonconformity(reading)
    rows = no_counts(scores.shape[1])["conformal"]
    if scores.shape[1]:
        bins = torch.bucketize(scores.gather(1, labels[:, None]).flatten().double(), ODDS_EDGES)
        rows.index_put_((labels, bins), rows.new_ones(()), accumulate=True)
    return {"ood": histogram(ood), "semantic": histogram(semantic), "conformal": rows}


def no_counts(classes: int) -> Channel:
    """Return the histograms of no images."""
    rows = torch.zeros(classes + 1, len(ODDS_EDGES) + 1, dtype=torch.float64)
    return {name: histogram(torch.zeros(0)) for name in ("ood", "semantic")} | {"conformal": rows}


def sendable_rows(rows: Tensor, least: int, by_class: bool) -> Tensor:
    """Return a site's `conformal` as it may leave: a class of few images is counted in bands.

    Its scores move up to their band's top, which can only enlarge the sets.
    """
    if not by_class:
        return torch.cat([torch.zeros_like(rows[1:]), rows.sum(dim=0, keepdim=True)])
    tops = (torch.arange(rows.shape[1]) / BINS_IN_BAND).ceil().long() * BINS_IN_BAND
    banded = torch.zeros_like(rows).index_add_(1, tops.clamp_max(len(ODDS_EDGES)), rows)
    return rows.where(rows.sum(dim=1, keepdim=True) >= least, banded)


def threshold_channels(
    counts: Channel, options: CalibrationOptions, warn: Callable[[str], None]
) -> Payload:
    """Return the guard's thresholds from the sum of the sites' histograms."""
    images = _size(counts["ood"])
    if not images:
        warn(
            "No site has calibration images enough for its min_images, so the model flags nothing "
            f"and gives no prediction sets or margin. {REMEDY}"
        )
        return {}
    ood_rank = conformal_rank(images, options.false_alarms)
    if ood_rank > images:
        warn(
            f"{images} calibration images are too few to set the false alarm rate, so the "
            f"threshold is the highest score seen. {REMEDY}"
        )
    rows = counts["conformal"]
    if len(rows) > 1 and not _suffices(rows, options.miscoverage):
        warn(
            f"{_size(rows)} calibration images are too few to rule any class out, so every "
            f"prediction set holds all classes. {REMEDY}"
        )

    def finite(name: str, rank: int) -> float:
        return min(score_at_rank(counts[name], min(rank, images)), float(SCORE_EDGES[-1]))

    thresholds = scalars(
        ood=finite("ood", ood_rank),
        semantic=finite("semantic", ood_rank),
        median=finite("ood", math.ceil(images / 2)),
        false_alarms=options.false_alarms,
        miscoverage=options.miscoverage,
        images=images,
    )
    return {"thresholds": thresholds | class_thresholds(rows, options.miscoverage)}


def class_thresholds(rows: Tensor, alpha: float) -> Channel:
    """Return each class's threshold (Vovk, 2012), and whether its own images set it."""

    def bound(counts: Tensor) -> float:
        """Of too few scores for the rank, this is the highest."""
        rank = min(conformal_rank(_size(counts), alpha), _size(counts))
        return score_at_rank(counts, rank, ODDS_EDGES) if rank else -math.inf

    named, withheld = rows[:-1], rows[-1]
    is_own = torch.tensor([_suffices(row, alpha) for row in named], dtype=torch.bool)
    own, rest = [bound(row) for row in named], named[~is_own].sum(dim=0)
    overall = bound(rows.sum(dim=0)) if _suffices(rows, alpha) else math.inf
    # Rare classes tend to be hard. If even together they are too few, they get the loosest bound.
    shared = max([overall, bound(rest)] if _suffices(rest, alpha) else [overall, *own])
    # An easy class's bound is so tight that a slight shift would empty its sets. So a class with
    # even odds or better is ruled out only where one threshold for all would do that too.
    floor = max(min(overall, 0.0), bound(withheld))
    limits = torch.tensor(own, dtype=torch.float64).where(is_own, shared).clamp_min(floor)
    return {"conformal": limits, "is_own": is_own.double()}


def _size(counts: Tensor) -> int:
    return round(float(counts.sum()))


def _suffices(counts: Tensor, alpha: float) -> bool:
    return conformal_rank(_size(counts), alpha) <= _size(counts)
