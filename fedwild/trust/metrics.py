"""How well a detector separates, and how well probabilities are calibrated."""

import math

import torch
from torch import Tensor

CALIBRATION_BINS = 15


def auroc(familiar: Tensor, strange: Tensor) -> float:
    """Return the chance that a strange input scores above a familiar one; a tie counts half."""
    ordered = familiar.sort().values
    below = torch.searchsorted(ordered, strange)
    not_above = torch.searchsorted(ordered, strange, right=True)
    return float((below + not_above).double().mean()) / (2 * len(familiar))


def fpr95(familiar: Tensor, strange: Tensor) -> float:
    """Return the share of strange inputs accepted by the threshold that accepts 95% of familiar."""
    threshold = familiar.kthvalue(math.ceil(len(familiar) * 95 / 100)).values
    return float((strange <= threshold).double().mean())


def expected_calibration_error(probabilities: Tensor, labels: Tensor) -> float:
    """Return the mean gap between confidence and accuracy, over equal bins of confidence."""
    confidence, predicted = probabilities.max(dim=1)
    bins = (confidence * CALIBRATION_BINS).long().clamp_max(CALIBRATION_BINS - 1)
    gaps = torch.bincount(bins, weights=confidence - (predicted == labels).double())
    return float(gaps.abs().sum()) / len(labels)
