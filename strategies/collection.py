"""How replies reach the server and get added up: in the open, unless a method says otherwise."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from fedwild.channels import ChannelSpec
from fedwild.errors import FedWildError
from fedwild.participant import Participant
from fedwild.payload import BadPayload, Channel, Payload, add_into
from fedwild.screening import screen_reply
from strategies.aggregation import Aggregation
from strategies.contracts import Query, RoundResult, Stage, Total


class SumLost(FedWildError):
    """The replies came, but their sum cannot be had, and asking again would not be safe."""

    def __init__(self, message: str, sites: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.sites = list(sites)


class Exchange(Protocol):
    """One attempt to get something from the sites. It records who did not contribute, and why."""

    specs: Mapping[str, ChannelSpec]
    needed: int
    """How many good replies make a quorum."""

    def ask(
        self, query: Query, sites: Sequence[Participant]
    ) -> Iterator[tuple[Participant, Payload]]:
        """Yield the sites' unscreened replies, in the sites' order."""

    def reachable(self, sites: Sequence[Participant]) -> list[Participant]:
        """Return those of the sites that a request can be sent to now."""

    def reject(self, site: Participant, reason: str) -> None:
        """Record that a site's reply could not be used."""


def screened(
    exchange: Exchange, query: Query, sites: Sequence[Participant]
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

    def total(self, exchange: Exchange, query: Query, sites: Sequence[Participant]) -> Total:
        """Return the sum of the sites' answers to a query."""
        total = Total({name: {} for name in query.expect}, [])
        for site, channels in screened(exchange, query, sites):
            total.sites.append(site)
            for name, channel in channels.items():
                add_into(total.sums[name], channel)
        return total

    def train(
        self,
        exchange: Exchange,
        aggregation: Aggregation,
        base: Channel,
        sites: Sequence[Participant],
    ) -> RoundResult:
        """Have the sites train, and return the sum of their updates."""
        query = Query("train", send=lambda site: aggregation.outgoing(base, site))
        return aggregation.fold(base, sites, exchange.ask(query, sites), exchange.reject)
