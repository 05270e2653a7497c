"""A training round's server side: recover, screen, weigh, reduce and optimise."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

from fedwild.channels import ChannelSpec
from fedwild.documents import Notes
from fedwild.participant import Participant
from fedwild.payload import BadPayload, Channel, Payload, add_into
from fedwild.screening import screen_reply
from strategies.contracts import RoundResult, Stage
from strategies.slots import Codec, Contribution, Optimise, Recover, Reduce, Reject, Screen, Weigh

Slot = TypeVar("Slot", bound=Stage)
Replies = Iterable[tuple[Participant, Payload]]


def stage_in(slot: type[Slot], stages: Sequence[Stage]) -> Slot:
    """Return the stage that fills a slot, or else the slot's plain form."""
    return next((stage for stage in stages if isinstance(stage, slot)), None) or slot()


class Aggregation:
    """Runs a set of stages. The ServerApp and the Flower strategies both use it."""

    def __init__(self, stages: Sequence[Stage], specs: Mapping[str, ChannelSpec]) -> None:
        self.stages = list(stages)
        self.specs = specs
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
