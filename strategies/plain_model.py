"""Finds what can be pruned in a model that a Flower app brings."""

import warnings
from copy import deepcopy

import torch
from torch import nn

from fedwild.errors import InputError
from fedwild.levels import PRUNING_RATIOS
from models.pruning import ChannelPlan, plan_channels, slice_weights, strongest_channels

FAULTS = (RuntimeError, ValueError, LookupError, ArithmeticError, TypeError, AssertionError)
LEVEL_TOLERANCE = 0.1


def checked_plan(model: nn.Module, image_size: int, colours: int) -> ChannelPlan:
    """Return the model's channel groups, once its narrowest slice has been seen to run."""
    trial, name = deepcopy(model).cpu().eval().requires_grad_(), type(model).__name__
    images = torch.zeros(2, colours, image_size, image_size)
    try:
        trial(images)
    except FAULTS as error:
        raise InputError(
            f"{name} cannot take a batch shaped {tuple(images.shape)}: {error}. "
            "Check image_size and colours."
        ) from None
    try:
        plan, weights = plan_channels(trial, image_size, colours), trial.state_dict()
        kept = strongest_channels(plan, weights, max(PRUNING_RATIOS.values()))
        for key, compact in slice_weights(plan, weights, kept).items():
            trial.state_dict(keep_vars=True)[key].data = compact
        trial(images)
    except FAULTS as error:
        raise InputError(
            f"{name} does not run with fewer channels: {error}. Take sizes from its tensors, as "
            "flatten(1) does, instead of writing them into its forward pass."
        ) from None
    if not plan.widths:
        raise InputError(
            f"{name} has no layer that can be pruned. It needs a Conv2d or Linear before its last "
            "one, whose normalisation, if any, is BatchNorm2d or a GroupNorm of one group. Change "
            "that, or use FedAvg."
        )
    left, wanted = _size(trial) / _size(model), 1 - max(PRUNING_RATIOS.values())
    if left > wanted + LEVEL_TOLERANCE:
        warnings.warn(
            f"{name} keeps {left:.0%} of its parameters at the narrowest level, not {wanted:.0%}: "
            "many of its layers cannot be pruned.",
            stacklevel=3,
        )
    return plan


def _size(model: nn.Module) -> int:
    return sum(each.numel() for each in model.parameters())
