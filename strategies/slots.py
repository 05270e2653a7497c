"""The slots of aggregation. Each class is also the plain way to fill its slot."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from fedwild.config.sections import RoundOptions
from fedwild.participant import Participant
from fedwild.payload import Channel, Payload
from fedwild.screening import screen_channel
from fedwild.updates import Update, UpdateSum, parameter_norm
from strategies.contracts import Federation, Stage

VARIANCES = ("*running_var",)
MAX_NORMS_MOVED = 20
"""No sound update is this many times longer than the model's weights."""

Reject = Callable[[Participant, str], None]


class Contribution(NamedTuple):
    """A well-formed reply."""

    site: Participant
    update: Update
    channels: Payload


class Codec(Stage):
    """Decides the form in which weights travel in training."""

    def pack(self, weights: Channel) -> Channel:
        """Return what to send for these weights."""
        return weights

    def unpack(self, sent: Callable[[], Channel], received: Channel) -> Channel:
        """Return the weights that a site means, or raise BadPayload. `sent` gives its unpacked."""
        return received


class Recover(Stage):
    """Decides what model a site gets, and places what it returns in the full model."""

    def outgoing(self, base: Channel, site: Participant) -> Channel:
        """Return the weights to send."""
        return base

    def recover(self, base: Channel, site: Participant, reply: Payload) -> Update:
        """Return the site's update, or raise BadPayload."""
        screen_channel("weights", reply.get("weights", {}), base, VARIANCES)
        return Update.of_full(base, reply["weights"])


class Screen(Stage):
    """Rejects updates that are far too large. It catches faults, not a careful attacker."""

    def __init__(self, max_ratio: float = RoundOptions().max_update_ratio) -> None:
        super().__init__()
        self._max_ratio = max_ratio
        self._reach: Callable[[Participant], float] = lambda site: 0

    def before_round(self, federation: Federation) -> None:
        train = federation.config.train
        lr = train.lr_in(federation.round, federation.config.rounds)
        # How far clipped steps can move the weights, if all point one way.
        per_step = lr * (train.max_grad_norm or 0) / (1 - train.momentum)
        self._reach = lambda site: per_step * train.epochs * train.steps_in_epoch(site.count)

    def screen(
        self, base: Channel, contributions: Iterable[Contribution], reject: Reject
    ) -> Iterator[Contribution]:
        """Yield the acceptable contributions.

        Only the largest so far is held back, to be judged against the rest once they are known.
        """
        limit = MAX_NORMS_MOVED * max(parameter_norm(base), 1)
        sizes: list[float] = []
        largest, top = None, -math.inf
        for contribution in contributions:
            if (norm := contribution.update.norm()) > limit:
                reject(contribution.site, f"its update (norm {norm:.3g}) dwarfs the model itself")
                continue
            # More images mean more steps, which add up like a random walk.
            size = norm / max(contribution.site.count, 1) ** 0.5
            if size > top:
                largest, passed, top = contribution, largest, size
            else:
                passed = contribution
            sizes.append(size)
            if passed is not None:
                yield passed
        if largest is None:
            return
        # Once the others have converged, a site with something to learn leads by any ratio.
        is_possible = largest.update.norm() <= self._reach(largest.site)
        if (ratio := _lead(sizes)) > self._max_ratio and not is_possible:
            reject(largest.site, f"its update is {ratio:.0f} times the size of the other sites'")
        else:
            yield largest


class Weigh(Stage):
    """Decides each site's say, before the round, so that replies can be folded in as they come."""

    def shares(self, sites: Sequence[Participant]) -> dict[str, float]:
        """Return weights that sum to 1."""
        total = sum(site.count for site in sites)
        return {site.name: site.count / total for site in sites}


class Reduce(Stage):
    """Turns the updates into one change: their weighted mean (DapperFL's Eq. 6 and 7)."""

    def start(self, base: Channel) -> UpdateSum:
        """Return an empty sum."""
        return UpdateSum(base)

    def change(self, updates: UpdateSum) -> Channel:
        """Return the change to the global model."""
        return {name: change / updates.weight for name, change in updates.changes.items()}


class Optimise(Stage):
    """Applies the change."""

    def apply(self, base: Channel, change: Channel) -> Channel:
        """Return the new weights. Every tensor keeps its type."""
        return {
            name: (each + change[name]).to(each.dtype) if name in change else each
            for name, each in base.items()
        }


def _lead(sizes: list[float]) -> float:
    """Return how many times the largest size is the median of the others; 1 if undefined."""
    *others, largest = sorted(sizes)
    typical = statistics.median(others) if others else 0
    return largest / typical if typical else 1
