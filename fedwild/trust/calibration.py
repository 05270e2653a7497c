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


def temperature_channels(sums: Channel, warn: Callable[[str], None]) -> Payload:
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
    return {"temperature": scalars(value=float(position.exp()))}


REMEDY = "Add images, or raise data.calibration_share."
DETECTOR_LIMITS = ("ood", "semantic", "median", "false_alarms")
"""The entries of the thresholds that concern flagging, and not prediction sets."""


def calibration_counts(guard: Guard, reading: Reading, labels: Tensor) -> Channel:
    """Return the histograms of some calibration images' scores."""
    ood, semantic = guard.thresholded_scores(reading)
    by_class = guard.nonconformity(reading)
    conformal = by_class.gather(1, labels[:, None]) if by_class.shape[1] else by_class
    return _histograms(ood, semantic, conformal.flatten())


def no_counts() -> Channel:
    """Return the histograms of no images."""
    return _histograms(*torch.zeros(3, 0))


def threshold_channels(
    counts: Channel, sites: int, options: CalibrationOptions, warn: Callable[[str], None]
) -> Payload:
    """Return the guard's thresholds from the sum of this many sites' histograms."""
    images = round(float(counts["ood"].sum()))
    if not images:
        warn(
            "No site has calibration images enough for its min_images, so the model flags nothing "
            f"and gives no prediction sets. {REMEDY}"
        )
        return {}
    # The pooled quantile: with a rank for each site added, many small sites would blind the
    # detector. Only the prediction sets promise a bound.
    ood_rank = conformal_rank(images, 1, options.false_alarms)
    if ood_rank > images:
        warn(
            f"{images} calibration images are too few to set the false alarm rate, so the "
            f"threshold is the highest score seen. {REMEDY}"
        )
    scored = round(float(counts["conformal"].sum()))
    set_rank = conformal_rank(scored, sites, options.miscoverage)
    if 0 < scored < set_rank:
        warn(
            f"{scored} calibration images are too few to rule any class out, so every prediction "
            f"set holds all classes. {REMEDY}"
        )

    def finite(name: str, rank: int) -> float:
        return min(score_at_rank(counts[name], min(rank, images)), float(SCORE_EDGES[-1]))

    thresholds = scalars(
        ood=finite("ood", ood_rank),
        semantic=finite("semantic", ood_rank),
        median=finite("ood", math.ceil(images / 2)),
        conformal=score_at_rank(counts["conformal"], set_rank),
        false_alarms=options.false_alarms,
        miscoverage=options.miscoverage,
        images=images,
    )
    return {"thresholds": thresholds}


def _histograms(ood: Tensor, semantic: Tensor, conformal: Tensor) -> Channel:
    scores = {"ood": ood, "semantic": semantic, "conformal": conformal}
    return {name: histogram(each) for name, each in scores.items()}
