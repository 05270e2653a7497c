"""Words requests, carries them to nodes over a Flower Grid, and reads the replies."""

import heapq
import itertools
import math
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from flwr.app import Error, Message, MessageType
from flwr.serverapp import Grid

from fedwild.config.schema import Config
from fedwild.errors import FedWildError
from fedwild.flower_internals import ErrorCode, is_flowers_simulation
from fedwild.messages import batching, wire
from fedwild.messages.protocol import Participant, Request
from fedwild.messages.wire import (
    BadPayload,
    Channel,
    Payload,
    from_records,
    pack_json,
    to_records,
    unpack_json,
)
from fedwild.text import printable
from strategies.contracts import Query
from strategies.sites.ahead import AskedAhead
from strategies.sites.in_process import InProcessGrid


class Failure(NamedTuple):
    """Why a request got no usable reply."""

    reason: str
    may_pass: bool = False
    """The site was out of reach, so asking again later may work."""
    site: str = ""
    """The name that a refusing site gave."""


class Node(NamedTuple):
    """What the SuperLink knows of a node."""

    name: str = ""
    """The site that its key was registered for, if any."""
    since: str = ""
    """When it came online. This changes with every restart."""


class Link(Protocol):
    """Carries bytes to nodes and back."""

    grid: Grid
    is_simulated: bool

    def nodes(self) -> dict[int, Node]:
        """Return the nodes that are online, by ID."""

    def window(self, size: int) -> int:
        """Return how many requests of this many bytes should be under way at once."""

    def send(self, node: int, step: str, body: bytes, lifetime: float | None, work: float) -> str:
        """Start a request, and return the ticket for its reply. `work` is in any one unit."""

    def collect(self, ticket: str, until: float) -> bytes | Failure | None:
        """Return the reply, or None if it has not come by that `time.monotonic()`."""

    def abandon(self, ticket: str) -> None:
        """Stop waiting for a reply. If it comes after all, it is never read."""


LONGEST_REASON = 600


POLL_SECONDS, SIMULATED_POLL_SECONDS = 0.5, 0.01
DOWNLOAD_GRACE = 15.0
"""Seconds past a deadline for fetching a reply that the SuperLink already holds."""
SECONDS_BETWEEN_CHECKS = 5.0
"""How often to ask whether an awaited node is still the one that took the request."""
KEPT_PAST_DEADLINE = 3600.0
"""Flower drops a reply when its request expires, even one that came in time and waits its turn."""

REASONS = {
    ErrorCode.LOAD_CLIENT_APP_EXCEPTION: "it could not load the app",
    ErrorCode.MESSAGE_UNAVAILABLE: "its reply did not arrive whole",
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE: "its reply did not arrive whole",
    ErrorCode.NODE_UNAVAILABLE: "it went offline",
    ErrorCode.CLIENT_APP_CRASHED: "its ClientApp process died",
}


@dataclass
class _Request:
    node: int
    taken_by: Node | None
    pull: Future[list[Message]] | None = None


class GridLink:
    """Pulls one reply at a time, by its own ID, so that a late one never enters another round."""

    def __init__(self, grid: Grid) -> None:
        self.is_simulated = isinstance(grid, InProcessGrid) or is_flowers_simulation(grid)
        self.grid = grid
        self._pause = SIMULATED_POLL_SECONDS if self.is_simulated else POLL_SECONDS
        self._requests: dict[str, _Request] = {}
        self._online: dict[int, Node] = {}
        self._checked_at = -math.inf

    def nodes(self) -> dict[int, Node]:
        if self.is_simulated:
            return dict.fromkeys(self.grid.get_node_ids(), Node())
        self._online = {
            each.node_id: Node(each.name, each.last_activated_at) for each in self.grid.get_nodes()
        }
        self._checked_at = time.monotonic()
        return self._online

    def window(self, size: int) -> int:
        if isinstance(self.grid, InProcessGrid):
            return self.grid.window(size)
        return sys.maxsize  # Every deployed site's time runs at once.

    def send(self, node: int, step: str, body: bytes, lifetime: float | None, work: float) -> str:
        ttl = lifetime and 2 * lifetime + KEPT_PAST_DEADLINE
        tickets = self.grid.push_messages(
            [Message(to_records(body), node, message_type(step), ttl=ttl)]
        )
        if ticket := next(iter(tickets), "") or "":
            self._requests[ticket] = _Request(node, self._online.get(node))
        return ticket

    def collect(self, ticket: str, until: float) -> bytes | Failure | None:
        if not ticket:
            return Failure("the SuperLink did not take the request for it", may_pass=True)
        while (outcome := self._look(ticket, until)) is None:
            if time.monotonic() >= until:
                return None
            time.sleep(self._pause)
        self.abandon(ticket)
        return outcome

    def abandon(self, ticket: str) -> None:
        self._requests.pop(ticket, None)

    def _look(self, ticket: str, until: float) -> bytes | Failure | None:
        # Asked first, so that a reply which was sent just before the node left still counts.
        departure = self._departure(self._requests[ticket])
        if not (replies := self._pull(ticket, until)):
            return departure
        reply = replies[0]
        return _failure(reply.error) if reply.has_error() else from_records(reply.content)

    def _departure(self, request: _Request) -> Failure | None:
        """A node that restarts forgets its request, and Flower does not say so."""
        if self.is_simulated:
            return None
        is_stale = time.monotonic() - self._checked_at >= SECONDS_BETWEEN_CHECKS
        now = (self.nodes() if is_stale else self._online).get(request.node)
        if now is not None and now == request.taken_by:
            return None
        return Failure("it went offline" if now is None else "it restarted", may_pass=True)

    def _pull(self, ticket: str, until: float) -> list[Message]:
        """Return what has come for a ticket; nothing while the pull itself is under way."""
        if math.isinf(until):
            return list(self.grid.pull_messages([ticket]))
        # A pull blocks for minutes if the site died while uploading, so it gets its own thread.
        request = self._requests[ticket]
        if request.pull is None:
            request.pull = Future()
            threading.Thread(target=self._fill, args=(ticket, request.pull), daemon=True).start()
        try:
            replies = request.pull.result(DOWNLOAD_GRACE)
        except TimeoutError:
            return []
        request.pull = None
        return replies

    def _fill(self, ticket: str, pull: Future[list[Message]]) -> None:
        try:
            pull.set_result(list(self.grid.pull_messages([ticket])))
        except Exception as error:
            pull.set_exception(FedWildError(f"Lost the connection to the SuperLink: {error}"))


def message_type(step: str) -> str:
    """Return which of the ClientApp's handlers a step goes to."""
    return MessageType.TRAIN if step == "train" else MessageType.QUERY


def link_over(grid: Grid) -> Link:
    """Return the link that suits a simulation or a deployment."""
    link = GridLink(grid)
    return BatchingLink(link) if is_flowers_simulation(grid) else link


def _failure(error: Error) -> Failure:
    reason = printable(str(error.reason))[:LONGEST_REASON]
    if error.code == ErrorCode.INVALID_FAB:
        return Failure(f"refused: {reason}")
    return Failure(REASONS.get(error.code) or f"it failed: {reason}", may_pass=True)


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


class BatchingLink:
    """Any node can play any simulated site, so it chooses the nodes itself."""

    is_simulated = True

    def __init__(self, link: Link) -> None:
        self._link, self._tickets = link, map(str, itertools.count())
        self.grid = link.grid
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
            replies = (
                batching.unpack(outcome, len(failed)) if isinstance(outcome, bytes) else failed
            )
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
            ticket = self._link.send(
                node, self._step, batching.pack([e.body for e in own]), None, 1
            )
            batch = _Batch(ticket, [each.ticket for each in own])
            self._sent |= dict.fromkeys(batch.contents, batch)


class Messenger:
    """Speaks the protocol of one run over a link."""

    def __init__(self, link: Link, run: str, config: Config) -> None:
        self.link = link
        self.round = 0
        self.classes: list[str] = []
        self.lifetime = None if link.is_simulated else config.round.deadline
        """Seconds that a site has to answer. Simulated ones queue for workers, so have no limit."""
        self.config, self._run = config, run
        self._document = (
            config if link.is_simulated else config.for_deployed_sites()
        ).to_document()
        self._document.pop("trackers", None)
        self.ahead = AskedAhead()
        self.at_work: dict[str, list[str]] = {}
        """The steps that each site has been sent, and has yet to answer."""
        self.refusals: dict[str, str] = {}
        """Why each site's last reply was of no use, if it was not."""
        self._query: Query | None = None
        self._frames: dict[str, tuple[Channel, bytes]] = {}

    def send(self, node: int, query: Query, site: Participant | None) -> tuple[str, int]:
        """Send a query to a node, and return the ticket and the number of bytes."""
        body = self.encode(query, site)
        return self.link.send(node, query.step, body, self.lifetime, work=1), len(body)

    def encode(self, query: Query, site: Participant | None) -> bytes:
        """Return a request's bytes."""
        about: dict[str, Any] = {}
        if site is not None:
            about = {"site": site.name, "level": site.level, "count": site.count}
            about["delivery"] = query.delivery(site)
        request = Request(
            run=self._run,
            round=self.round,
            turn=query.turn,
            step=query.step,
            config=self._document,
            classes=self.classes,
            arguments=dict(query.arguments),
            **about,
        )
        payload = query.send(site) if site else {}
        head = wire.encode_channel("request", pack_json(dict(request)))
        return b"".join([head, *(self._frame(query, *each) for each in payload.items())])

    def for_config(self, config: Config) -> "Messenger":
        """Return a messenger of the same run under another config."""
        other = Messenger(self.link, self._run, config)
        other.classes, other.at_work, other.refusals = self.classes, self.at_work, self.refusals
        return other

    def _frame(self, query: Query, name: str, channel: Channel) -> bytes:
        """Encode once a channel that a query gives to one site after another."""
        if query is not self._query:
            self._query, self._frames = query, {}
        if name not in self._frames or self._frames[name][0] is not channel:
            self._frames[name] = channel, wire.encode_channel(name, channel)
        return self._frames[name][1]


def read_reply(body: bytes) -> Payload | Failure:
    """Return a reply's payload, or why there is none."""
    try:
        reply = wire.decode(body)
        if "refusal" not in reply:
            return reply
        refusal = unpack_json(reply["refusal"])
        if not isinstance(refusal, Mapping):
            raise BadPayload("its refusal cannot be read")
        reason = printable(str(refusal.get("reason")))[:LONGEST_REASON]
        return Failure(f"refused: {reason}", site=printable(str(refusal.get("site") or ""))[:255])
    except BadPayload as fault:
        return Failure(f"rejected: {fault}")
