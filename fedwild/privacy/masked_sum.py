"""The server's half of a secure sum. `masking` describes the protocol."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fedwild.errors import FedWildError
from fedwild.privacy.keystream import KEY_BYTES
from fedwild.privacy.masks import CHECK_CHANNEL, MINIMUM_MEMBERS, decode, self_mask


class SumFailed(FedWildError):
    """An upload is unusable, or the sum cannot be opened."""


class MaskedSum:
    """One attempt at a sum. Uploads are folded in as they come, in any order.

    `shapes` gives each channel's shape. Without it, the first upload sets them.
    """

    def __init__(
        self, members: Collection[str], shapes: Mapping[str, Sequence[int]] | None = None
    ) -> None:
        self._members = sorted(set(members))
        if len(self._members) < MINIMUM_MEMBERS:
            raise SumFailed(
                f"A secure sum needs at least {MINIMUM_MEMBERS} sites, and has "
                f"{len(self._members)}. Add sites, or run without secure_sum."
            )
        self._shapes = None if shapes is None else _with_check_word(shapes)
        self._totals: dict[str, NDArray[np.uint64]] = {}
        self._arrived: set[str] = set()

    @property
    def missing(self) -> list[str]:
        """The members whose upload is not in. Ask for seeds only once there are none."""
        return [site for site in self._members if site not in self._arrived]

    def add(self, site: str, upload: Mapping[str, NDArray[np.uint64]]) -> None:
        """Fold in an upload, or raise SumFailed and leave the sum as it was."""
        if site not in self.missing:
            raise SumFailed(f"Site '{site}' is not a member of this sum, or uploaded twice.")
        if any(words.dtype != np.uint64 for words in upload.values()):
            raise SumFailed(f"Site '{site}' sent values that are not masked 64-bit words.")
        shapes = {name: words.shape for name, words in upload.items()}
        if shapes != (self._shapes or _with_check_word(shapes)):
            raise SumFailed(f"Site '{site}' sent other channels or shapes than this sum has.")
        self._shapes = shapes
        for name, words in upload.items():
            self._totals[name] = self._totals.get(name, np.uint64(0)) + words.reshape(-1)
        self._arrived.add(site)

    def open(self, seeds: Mapping[str, bytes]) -> dict[str, NDArray[np.float64]]:
        """Return each channel's sum, given the seed that every member revealed."""
        if self.missing or self._shapes is None:
            raise SumFailed(f"No upload from {', '.join(self.missing)}. Redo the sum without them.")
        if silent := [site for site in self._members if len(seeds.get(site, b"")) != KEY_BYTES]:
            raise SumFailed(
                f"No seed from {', '.join(silent)}. Ask again or give up this sum: "
                "the other sites will not redo it with different members."
            )
        sums = {name: self._unmasked(name, shape, seeds) for name, shape in self._shapes.items()}
        if sums.pop(CHECK_CHANNEL).any():
            raise SumFailed(
                "The masks did not cancel. Check that all sites have the same pinned keys, "
                "and were sent the same request."
            )
        return sums

    def _unmasked(
        self, channel: str, shape: tuple[int, ...], seeds: Mapping[str, bytes]
    ) -> NDArray[np.float64]:
        total = self._totals[channel].copy()
        for site in self._members:
            total -= self_mask(seeds[site], channel, math.prod(shape))
        return decode(total).reshape(shape)


def _with_check_word(shapes: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
    return {**{name: tuple(shape) for name, shape in shapes.items()}, CHECK_CHANNEL: (1,)}
