"""Collects masked replies and opens their sum. `fedwild.privacy.masking` has the protocol."""

import json
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from fedwild.blueprint import Blueprint
from fedwild.methods.secure_sum import REVEAL_STEP, Card, Terms
from fedwild.participant import Participant
from fedwild.payload import BadPayload, Channel, Payload, nest, unnest
from fedwild.privacy.keystream import KEY_BYTES
from fedwild.privacy.masked_sum import MaskedSum, SumFailed
from fedwild.privacy.masks import CHECK_CHANNEL, MINIMUM_MEMBERS
from fedwild.screening import screen_reply
from strategies.aggregation import Aggregation
from strategies.collection import Collect, Exchange, SumLost, screened
from strategies.contracts import Query, RoundResult, Stage, Total


class Opened(NamedTuple):
    """A completed sum, with what its members sent in the open."""

    total: Total
    reports: dict[str, Payload]


class SecureCollect(Collect):
    """Sees no site's update or additive statistic, and so cannot screen them either."""

    def total(self, exchange: Exchange, query: Query, sites: Sequence[Participant]) -> Total:
        return _secure_sum(exchange, query, {}, sites, lambda site: {}).total

    def train(
        self,
        exchange: Exchange,
        aggregation: Aggregation,
        base: Channel,
        sites: Sequence[Participant],
    ) -> RoundResult:
        shares, updates = aggregation.weigh.shares(sites), aggregation.reduce.start(base)
        query = Query(
            "train",
            expect={"weights": updates.as_vectors(), **aggregation.sums()},
            send=lambda site: aggregation.outgoing(base, site),
        )

        def weighting(site: Participant) -> dict[str, float]:
            return {"share": shares[site.name], "with_coverage": bool(updates.coverage)}

        total, reports = _secure_sum(exchange, query, aggregation.reports(), sites, weighting)
        used = {site.name: shares[site.name] for site in total.sites}
        if used:
            updates.add_vectors(total.sums.pop("weights"), sum(used.values()))
        return RoundResult(updates, used, total.sums, reports)


def _secure_sum(
    exchange: Exchange,
    query: Query,
    reported: Payload,
    sites: Sequence[Participant],
    extra_terms: Callable[[Participant], dict[str, float]],
) -> Opened:
    """Ask for masked replies until every member has given one, then open their sum."""
    exchange.needed = max(exchange.needed, MINIMUM_MEMBERS)
    label = f"{query.step} {json.dumps(query.arguments, sort_keys=True)}"
    members = exchange.reachable(sites)
    while len(members) >= exchange.needed:
        # Random, so that no attempt's masks recur after the server has been restarted.
        terms = Terms(label=label, attempt=secrets.randbits(52), members=[s.name for s in members])
        masked, reports = _gather(exchange, query, reported, members, terms, extra_terms)
        if not masked.missing:
            sums = _open(exchange, masked, members, terms)
            return Opened(
                Total({name: unnest(sums, name) for name in query.expect}, members), reports
            )
        members = [site for site in members if site.name not in masked.missing]
    return Opened(Total({}, []), {})


def _gather(
    exchange: Exchange,
    query: Query,
    reported: Payload,
    members: Sequence[Participant],
    terms: Terms,
    extra_terms: Callable[[Participant], dict[str, float]],
) -> tuple[MaskedSum, dict[str, Payload]]:
    masked = MaskedSum(
        terms.members, {name: each.shape for name, each in nest(**query.expect).items()}
    )
    reports = {}
    asking = replace(query, delivery=lambda site: terms.model_dump() | extra_terms(site))
    for site, reply in exchange.ask(asking, members):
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
    exchange: Exchange, masked: MaskedSum, members: Sequence[Participant], terms: Terms
) -> Channel:
    template = {"mask_seed": {"bytes": torch.zeros(KEY_BYTES, dtype=torch.uint8)}}
    reveal = Query(REVEAL_STEP, template, delivery=lambda site: terms.model_dump())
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


def stages(options: Card, blueprint: Blueprint, seed: int) -> list[Stage]:
    """Return the method's stages."""
    return [SecureCollect()]
