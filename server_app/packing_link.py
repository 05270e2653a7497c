"""Packs simulated sites' requests into batches of even work, since each message costs time."""

import heapq
import itertools
from dataclasses import dataclass
from typing import NamedTuple

from fedwild import parcels
from server_app.link import Failure, Link, Node

MOST_REQUESTS = 64
MOST_BYTES = 2**25
"""In a batch, unless it has one request."""
WAVES = 2
"""Parcels under way for each node: it works on one while the server reads the other's replies."""


class _Waiting(NamedTuple):
    ticket: str
    work: float
    body: bytes


@dataclass
class _Batch:
    ticket: str
    contents: list[str]


class PackingLink:
    """Any node can play any simulated site, so it chooses the nodes itself."""

    is_simulated = True

    def __init__(self, link: Link) -> None:
        self._link, self._tickets = link, map(str, itertools.count())
        self._nodes: list[int] = []
        self._step, self._waiting = "", dict[str, _Waiting]()
        self._sent: dict[str, _Batch] = {}
        self._answered: dict[str, bytes | Failure] = {}

    def nodes(self) -> dict[int, Node]:
        self._nodes = sorted(nodes := self._link.nodes())
        return nodes

    def window(self, size: int) -> int:
        return WAVES * self._wave(size)

    def send(self, node: int, step: str, body: bytes, lifetime: float | None, work: float) -> str:
        self._step, ticket = step, next(self._tickets)
        self._waiting[ticket] = _Waiting(ticket, work, body)
        if len(self._waiting) >= self._wave(len(body)):
            self._dispatch()
        return ticket

    def collect(self, ticket: str, until: float) -> bytes | Failure | None:
        if ticket in self._waiting:
            self._dispatch()
        if ticket not in self._answered:
            batch = self._sent[ticket]
            if (outcome := self._link.collect(batch.ticket, until)) is None:
                return None
            failed = [outcome] * len(batch.contents)
            replies = parcels.unpack(outcome) if isinstance(outcome, bytes) else failed
            self._answered |= zip(batch.contents, replies, strict=True)
        del self._sent[ticket]
        return self._answered.pop(ticket)

    def abandon(self, ticket: str) -> None:
        """Simulated sites have no deadline to miss."""

    def _wave(self, size: int) -> int:
        return len(self._nodes) * max(1, min(MOST_REQUESTS, MOST_BYTES // size))

    def _dispatch(self) -> None:
        """Give the longest request that is left to the node that has the least work."""
        loads = [(0.0, node) for node in self._nodes]
        shares: dict[int, list[_Waiting]] = {}
        for request in sorted(self._waiting.values(), key=lambda each: -each.work):
            load, node = loads[0]
            heapq.heapreplace(loads, (load + request.work, node))
            shares.setdefault(node, []).append(request)
        self._waiting.clear()
        for node, own in shares.items():
            ticket = self._link.send(node, self._step, parcels.pack([e.body for e in own]), None, 1)
            batch = _Batch(ticket, [each.ticket for each in own])
            self._sent |= dict.fromkeys(batch.contents, batch)
