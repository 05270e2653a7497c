"""Collects masked replies and opens their sum. `fedwild.privacy.masking` has the protocol."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from fedwild.config.sections import PRETRAINED
from fedwild.levels import FULL_LEVEL, PRUNING_RATIOS
from fedwild.messages.protocol import Participant
from fedwild.messages.wire import BadPayload, Channel, Payload, nest, screen_reply, unnest
from fedwild.methods.secure_sum import REVEAL_STEP, SecureSumOptions, Terms
from fedwild.model_spec import ModelSpec
from fedwild.privacy.keystream import KEY_BYTES
from fedwild.privacy.masked_sum import MaskedSum, SumFailed
from fedwild.privacy.masks import CHECK_CHANNEL, MINIMUM_MEMBERS, balanced, opened_level
from models.pruning import ChannelPlan, kept_region, strongest_channels
from strategies.aggregation import (
    Aggregation,
    Collect,
    Dialogue,
    Replies,
    SumLost,
    screened,
)
from strategies.contracts import Federation, Query, RoundResult, Stage, Total


class Opened(NamedTuple):
    """A completed sum, with what its members sent in the open."""

    total: Total
    reports: dict[str, Payload]


class SecureCollect(Collect):
    """Sees no site's update or additive statistic, and so cannot screen them either."""

    def prepare(self, federation: Federation, weights: Channel) -> Channel:
        config, levels = federation.config, [site.level for site in federation.members()]
        if federation.round > 1 or (level := opened_level(levels)) == FULL_LEVEL:
            return weights
        federation.warn(
            "A secure sum opens only weights that three sites trained, so this run trains the "
            f"model of level {level}. The full model needs three sites at level 1."
        )
        if config.start_from or config.model.backbone_name == PRETRAINED:
            return weights
        return _narrowed(weights, federation.model_spec.plan(), level)

    def total(self, exchange: Dialogue, query: Query, sites: Sequence[Participant]) -> Total:
        secure_sum = _SecureSum(exchange, query, {}, lambda members: {})
        return secure_sum.opened(exchange.ask(*secure_sum.attempt(sites))).total

    def request(
        self,
        exchange: Dialogue,
        aggregation: Aggregation,
        base: Channel,
        sites: Sequence[Participant],
    ) -> tuple[Query, Sequence[Participant]]:
        wanted, self._updates = aggregation.weigh.shares(sites), aggregation.reduce.start(base)
        query = Query(
            "train",
            expect={"weights": self._updates.as_vectors(), **aggregation.sums()},
            send=lambda site: aggregation.outgoing(base, site),
        )

        def weighting(members: Sequence[Participant]) -> dict[str, Any]:
            levels = {site.name: site.level for site in members}
            shares, with_coverage = balanced(wanted, levels), bool(self._updates.coverage)
            return {"shares": shares, "levels": levels, "with_coverage": with_coverage}

        self._sum = _SecureSum(exchange, query, aggregation.reports(), weighting)
        return self._sum.attempt(sites)

    def train(
        self,
        exchange: Dialogue,
        aggregation: Aggregation,
        base: Channel,
        sites: Sequence[Participant],
        replies: Replies,
    ) -> RoundResult:
        total, reports = self._sum.opened(replies)
        used = self._sum.extra_terms(total.sites)["shares"] if total.sites else {}
        if used:
            self._updates.add_vectors(total.sums.pop("weights"), sum(used.values()))
        return RoundResult(self._updates, used, total.sums, reports)


def _narrowed(weights: Channel, plan: ChannelPlan, level: int) -> Channel:
    """Switch off the channels beyond a level. Left random for good, they would only add noise."""
    kept, narrowed = strongest_channels(plan, weights, PRUNING_RATIOS[level]), dict(weights)
    for name in plan.parameter_shapes:
        region = kept_region(plan, name, weights[name].shape, kept)
        narrowed[name] = torch.zeros_like(weights[name])
        narrowed[name][region] = weights[name][region]
    return narrowed


@dataclass
class _SecureSum:
    """Asks for masked replies until every member has given one, then opens their sum."""

    exchange: Dialogue
    query: Query
    reported: Payload
    extra_terms: Callable[[Sequence[Participant]], dict[str, Any]]

    def attempt(self, sites: Sequence[Participant]) -> tuple[Query, Sequence[Participant]]:
        """Return the query under new terms, and its members. There are none if they are too few."""
        self.exchange.needed = max(self.exchange.needed, MINIMUM_MEMBERS)
        members = self.exchange.reachable(sites)
        self._members = members if len(members) >= self.exchange.needed else []
        if not self._members:
            return self.query, []
        # Random, so that no attempt's masks recur after the server has been restarted.
        attempt, names = secrets.randbits(52), [site.name for site in members]
        extra = self.extra_terms(members)
        self._terms = terms = Terms(step=self.query.step, attempt=attempt, members=names, **extra)
        return replace(self.query, delivery=lambda site: terms.model_dump()), members

    def opened(self, replies: Replies) -> Opened:
        """Return the sum, from the latest attempt's replies or else from further attempts'."""
        exchange, query = self.exchange, self.query
        while members := self._members:
            masked, reports = _gather(exchange, query, self.reported, replies, self._terms)
            if not masked.missing:
                sums = _open(exchange, query, masked, members, self._terms)
                total = Total({name: unnest(sums, name) for name in query.expect}, members)
                return Opened(total, reports)
            left = [site for site in members if site.name not in masked.missing]
            replies = exchange.ask(*self.attempt(left))
        return Opened(Total({}, []), {})


def _gather(
    exchange: Dialogue, query: Query, reported: Payload, replies: Replies, terms: Terms
) -> tuple[MaskedSum, dict[str, Payload]]:
    masked = MaskedSum(
        terms.members, {name: each.shape for name, each in nest(**query.expect).items()}
    )
    reports = {}
    for site, reply in replies:
        upload = nest(**{name: reply.get(name, {}) for name in query.expect})
        upload[CHECK_CHANNEL] = reply.get(CHECK_CHANNEL, {}).get("word", torch.zeros(0))
        try:
            report = screen_reply(reply, reported, exchange.specs)
            if any(each.dtype != torch.int64 for each in upload.values()):
                raise BadPayload("its upload is not masked")
            masked.add(
                site.name, {name: each.numpy().view(np.uint64) for name, each in upload.items()}
            )
        except (BadPayload, SumFailed) as fault:
            exchange.reject(site, str(fault))
        else:
            reports[site.name] = report
    return masked, reports


def _open(
    exchange: Dialogue,
    query: Query,
    masked: MaskedSum,
    members: Sequence[Participant],
    terms: Terms,
) -> Channel:
    template = {"mask_seed": {"bytes": torch.zeros(KEY_BYTES, dtype=torch.uint8)}}
    reveal = Query(
        REVEAL_STEP, template, arguments=query.arguments, delivery=lambda site: terms.model_dump()
    )
    seeds = {
        site.name: reply["mask_seed"]["bytes"].numpy().tobytes()
        for site, reply in screened(exchange, reveal, members)
    }
    try:
        return {name: torch.from_numpy(np.array(each)) for name, each in masked.open(seeds).items()}
    except SumFailed as failure:
        if len(seeds) == len(members):
            raise
        silent = ", ".join(sorted(set(terms.members) - seeds.keys()))
        raise SumLost(
            f"{silent} dropped out while the secure sum was being opened. The others will not "
            "redo it without them, since the two sums would expose their values.",
            terms.members,
        ) from failure


def stages(options: SecureSumOptions, model_spec: ModelSpec, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [SecureCollect()]
