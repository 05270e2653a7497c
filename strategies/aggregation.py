"""A round's aggregation: collect, decode, recover, screen, weigh, reduce and optimise.

Each of these is a class, and also the plain way to do its job. A method replaces it by a subclass.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from flwr.app import Message

from fedwild.config.sections import RoundOptions
from fedwild.documents import Notes
from fedwild.errors import FedWildError
from fedwild.messages.channels import ChannelSpec
from fedwild.messages.protocol import Participant
from fedwild.messages.updates import Update, UpdateSum, parameter_norm
from fedwild.messages.wire import (
    BadPayload,
    Channel,
    Payload,
    add_into,
    screen_channel,
    screen_reply,
)
from fedwild.training.task import Task
from strategies.contracts import Federation, Query, RoundResult, Stage, Total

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


Slot = TypeVar("Slot", bound=Stage)
Replies = Iterable[tuple[Participant, Payload]]


def stage_in(slot: type[Slot], stages: Sequence[Stage]) -> Slot:
    """Return the stage that fills a slot, or else the slot's plain form."""
    return next((stage for stage in stages if isinstance(stage, slot)), None) or slot()


class Aggregation:
    """Runs a strategy's stages on a round's replies."""

    def __init__(self, stages: Sequence[Stage], specs: Mapping[str, ChannelSpec]) -> None:
        self.stages = list(stages)
        self.specs = specs
        self.collect = stage_in(Collect, stages)
        self.codec = stage_in(Codec, stages)
        self.recover = stage_in(Recover, stages)
        self.screen = stage_in(Screen, stages)
        self.weigh = stage_in(Weigh, stages)
        self.reduce = stage_in(Reduce, stages)
        self.optimise = stage_in(Optimise, stages)

    def outgoing(self, base: Channel, site: Participant) -> Payload:
        """Return all that a site is sent for training."""
        shared = _merged(stage.broadcast(site) for stage in self.stages)
        return {"weights": self.codec.pack(self.recover.outgoing(base, site)), **shared}

    def reports(self) -> Payload:
        """Return templates of the channels that stages need from each site."""
        return _merged(stage.reports() for stage in self.stages)

    def sums(self) -> Payload:
        """Return templates of the channels of which stages need the total."""
        return _merged(stage.sums() for stage in self.stages)

    def fold(
        self, base: Channel, invited: Sequence[Participant], replies: Replies, reject: Reject
    ) -> RoundResult:
        """Add up the good replies, keeping none of them. No stage's state changes."""
        shares, summed = self.weigh.shares(invited), self.sums()
        result = RoundResult(self.reduce.start(base))
        well_formed = self._well_formed(base, replies, reject)
        for site, update, channels in self.screen.screen(base, well_formed, reject):
            result.shares[site.name] = shares[site.name]
            result.updates.add(update, shares[site.name])
            for name in summed:
                add_into(result.sums.setdefault(name, {}), channels.pop(name, {}))
            result.reports[site.name] = channels
        return result

    def conclude(
        self, base: Channel, invited: Sequence[Participant], result: RoundResult
    ) -> tuple[Channel, Notes]:
        """Return the new global weights, and what the stages note of the round."""
        contributors = [site for site in invited if site.name in result.shares]
        notes: Notes = {
            "weights": {
                site.name: result.shares[site.name] / result.updates.weight for site in contributors
            }
        }
        for stage in self.stages:
            notes |= stage.observe(contributors, result)
        weights = self.optimise.apply(base, self.reduce.change(result.updates))
        for stage in self.stages:
            weights = stage.revise(weights)
        return weights, notes

    def _well_formed(
        self, base: Channel, replies: Replies, reject: Reject
    ) -> Iterator[Contribution]:
        templates = self.reports() | self.sums()
        for site, reply in replies:
            try:
                sent = partial(self.recover.outgoing, base, site)
                weights = self.codec.unpack(sent, reply.get("weights", {}))
                update = self.recover.recover(base, site, reply | {"weights": weights})
                channels = screen_reply(reply, templates, self.specs)
            except BadPayload as fault:
                reject(site, str(fault))
            else:
                yield Contribution(site, update, channels)


def _merged(payloads: Iterable[Payload]) -> Payload:
    return {name: channel for payload in payloads for name, channel in payload.items()}


class SumLost(FedWildError):
    """The replies came, but their sum cannot be had, and asking again would not be safe."""

    def __init__(self, message: str, sites: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.sites = list(sites)


class Exchange(Protocol):
    """One attempt to get something from the nodes. It records who did not contribute, and why."""

    specs: Mapping[str, ChannelSpec]
    needed: int
    """How many good replies make a quorum."""

    def messages(self, query: Query, sites: Sequence[Participant]) -> Iterable[Message]:
        """Return the query as a message for each site."""

    def read(self, replies: Iterable[Message]) -> Iterator[tuple[Participant, Payload]]:
        """Yield the unscreened replies, in the sites' order."""

    def reject(self, site: Participant, reason: str) -> None:
        """Record that a site's reply could not be used."""


class Dialogue(Exchange, Protocol):
    """An exchange with FedWild's sites, which can be asked more within the same attempt."""

    def ask(
        self, query: Query, sites: Sequence[Participant]
    ) -> Iterator[tuple[Participant, Payload]]:
        """Send a query, and `read` the replies."""

    def reachable(self, sites: Sequence[Participant]) -> list[Participant]:
        """Return those of the sites that a request can be sent to now."""


def screened(
    exchange: Dialogue, query: Query, sites: Sequence[Participant]
) -> Iterator[tuple[Participant, Payload]]:
    """Yield the replies that fit the query's templates."""
    for site, reply in exchange.ask(query, sites):
        try:
            channels = screen_reply(reply, query.expect, exchange.specs)
        except BadPayload as fault:
            exchange.reject(site, str(fault))
        else:
            yield site, channels


class Collect(Stage):
    """Sees every reply."""

    def total(self, exchange: Dialogue, query: Query, sites: Sequence[Participant]) -> Total:
        """Return the sum of the sites' answers to a query."""
        total = Total({name: {} for name in query.expect}, [])
        for site, channels in screened(exchange, query, sites):
            total.sites.append(site)
            for name, channel in channels.items():
                add_into(total.sums[name], channel)
        return total

    def request(
        self, exchange: Any, aggregation: Aggregation, base: Channel, sites: Sequence[Participant]
    ) -> tuple[Query, Sequence[Participant]]:
        """Return a round's first query, and whom it is for. A subclass may need a `Dialogue`."""
        return Query("train", send=lambda site: aggregation.outgoing(base, site)), sites

    def train(
        self,
        exchange: Any,
        aggregation: Aggregation,
        base: Channel,
        sites: Sequence[Participant],
        replies: Replies,
    ) -> RoundResult:
        """Return the sum of the sites' updates, from the replies to `request` and any more."""
        return aggregation.fold(base, sites, replies, exchange.reject)


class ValidationCurve(Stage):
    """Notes how the model that a round began with does on the sites' validation images."""

    def __init__(self, task: Task[Any]) -> None:
        super().__init__()
        self._task = task

    def reports(self) -> Payload:
        return {"progress": self._task.empty_metric_state()}

    def observe(self, sites: Sequence[Participant], result: RoundResult) -> Notes:
        metric_state: Channel = self._task.empty_metric_state()
        for site in sites:
            add_into(metric_state, result.reports[site.name].get("progress", {}))
        return {"validation_before": self._task.metrics(metric_state)}
