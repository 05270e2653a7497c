"""Temperature scaling (Guo et al., 2017) from losses on a grid, which sites can add up."""

from collections.abc import Callable

import torch
from torch import Tensor

from fedwild.payload import Channel, Payload, scalars
from fedwild.trust.probabilities import log_probabilities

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
