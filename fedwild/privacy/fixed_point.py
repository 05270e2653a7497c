"""Real numbers as integers modulo 2^64, in which masks cancel exactly."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedwild.errors import Refusal

# Each member rounds by at most 1.2e-10, and a sum can reach 2.1e9.
SCALE = 2.0**32


def encode(values: ArrayLike, members: int, channel: str) -> NDArray[np.uint64]:
    """Return flat words that `members` sites can add up without overflow, or raise Refusal."""
    reals = np.asarray(values, dtype=np.float64).reshape(-1)
    if not np.isfinite(reals).all():
        raise Refusal(
            f"'{channel}' holds NaN or infinity, which a secure sum cannot carry. "
            "If training diverged, lower the learning rate."
        )
    # One step short of the exact bound, as rounding may add half a step.
    limit = (2**63 // members - 1) / SCALE
    if (np.abs(reals) >= limit).any():
        raise Refusal(
            f"'{channel}' holds a value beyond ±{limit:.3g}, which could overflow a secure sum "
            f"of {members} sites. Scale it down or, if training diverged, lower the learning rate."
        )
    return np.rint(reals * SCALE).astype(np.int64).view(np.uint64)


def decode(words: NDArray[np.uint64]) -> NDArray[np.float64]:
    """Return the real numbers that a sum of encoded values stands for."""
    return words.view(np.int64) / SCALE
