"""Which sites can be reached, and on which nodes."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from fedwild.config.validation import validate
from fedwild.errors import FedWildError, InputError
from fedwild.participant import Participant
from fedwild.payload import BadPayload, unpack_json
from fedwild.protocol import Profile
from server_app.link import Failure
from server_app.messenger import Messenger, read_reply
from strategies.contracts import Query

HELLO = Query("hello")
NODE_PATIENCE = 120
MOST_ROUNDS_SAT_OUT = 16


class Presence(Protocol):
    """Finds sites, and keeps track of those that go missing."""

    absent: dict[str, str]
    """Why each site that is out of reach is so."""

    def arrivals(self, urgent: bool = False) -> list[tuple[Profile, int]]:
        """Return each site that came within reach since the last call, and its hello's size."""

    def is_awaiting(self) -> bool:
        """Say whether an online node has yet to say who it is."""

    def node_of(self, site: str) -> int | None:
        """Return the node to send a site's next request to, if it is within reach."""

    def lose(self, site: str, reason: str) -> None:
        """Note that a site failed to answer."""


class SimulatedPresence:
    """Every site is there throughout, on whichever node is next."""

    def __init__(self, messenger: Messenger, names: Sequence[str]) -> None:
        self.absent: dict[str, str] = {}
        self._messenger = messenger
        self._to_greet = list(names)
        self._turns = itertools.count()
        self._nodes: list[int] = []

    def arrivals(self, urgent: bool = False) -> list[tuple[Profile, int]]:
        self._nodes = self._wait_for_nodes()
        names, self._to_greet = self._to_greet, []
        tickets = [
            self._messenger.send(self._next_node(), HELLO, Participant(name, count=0))[0]
            for name in names
        ]
        arrived = []
        for name, ticket in zip(names, tickets, strict=True):
            outcome = _read_hello(self._messenger.link.collect(ticket, math.inf) or b"")
            if isinstance(outcome, Failure):
                self.absent[name] = outcome.reason
            else:
                arrived.append(outcome)
        return arrived

    def is_awaiting(self) -> bool:
        return False

    def node_of(self, site: str) -> int | None:
        return None if site in self.absent else self._next_node()

    def lose(self, site: str, reason: str) -> None:
        """Ray replaces a worker that died, so the site stays within reach."""

    def _next_node(self) -> int:
        return self._nodes[next(self._turns) % len(self._nodes)]

    def _wait_for_nodes(self) -> list[int]:
        # The ServerApp starts before the simulated nodes have registered.
        until = time.monotonic() + NODE_PATIENCE
        while not (nodes := self._messenger.link.nodes()):
            if time.monotonic() > until:
                raise FedWildError("Flower started no simulated node. Try engine=inprocess.")
            time.sleep(0.05)
        return nodes


class DeployedPresence:
    """A node is a site once it has answered a hello. Nobody waits for that answer mid-run.

    A site that failed to answer is greeted again, so it is not invited while it is still busy.
    """

    def __init__(self, messenger: Messenger) -> None:
        self.absent: dict[str, str] = {}
        self._messenger = messenger
        self._nodes: dict[str, int] = {}
        self._greetings: dict[int, str] = {}
        self._refused: set[int] = set()
        self._misses: Counter[int] = Counter()
        self._sits_out_until: dict[int, int] = {}

    def arrivals(self, urgent: bool = False) -> list[tuple[Profile, int]]:
        online = set(self._messenger.link.nodes())
        for site in [site for site, node in self._nodes.items() if node not in online]:
            self.lose(site, "it went offline")
        for node in set(self._greetings) - online:
            self._messenger.link.abandon(self._greetings.pop(node))
        # A site that refused may have a new policy once it has restarted.
        self._refused &= online
        for node in online - {*self._nodes.values(), *self._greetings, *self._refused}:
            if urgent or self._messenger.round >= self._sits_out_until.get(node, 0):
                self._greetings[node] = self._messenger.send(node, HELLO, None)[0]
        return [arrival for node in sorted(self._greetings) if (arrival := self._greeted(node))]

    def is_awaiting(self) -> bool:
        return bool(self._greetings)

    def node_of(self, site: str) -> int | None:
        return self._nodes.get(site)

    def lose(self, site: str, reason: str) -> None:
        if (node := self._nodes.pop(site, None)) is None:
            return
        self.absent[site] = reason
        # A site that keeps missing the deadline must not cost a deadline in every round.
        pause = min(2 ** self._misses[node] - 1, MOST_ROUNDS_SAT_OUT)
        self._sits_out_until[node] = self._messenger.round + pause
        self._misses[node] += 1

    def _greeted(self, node: int) -> tuple[Profile, int] | None:
        if (body := self._messenger.link.collect(self._greetings[node], time.monotonic())) is None:
            return None
        del self._greetings[node]
        outcome = _read_hello(body)
        if not isinstance(outcome, Failure) and outcome[0].name in self._nodes:
            outcome = Failure(f"another node is already the site '{outcome[0].name}'")
        if isinstance(outcome, Failure):
            if not outcome.may_pass:
                self._refused.add(node)
                self.absent[outcome.site or f"node {node}"] = outcome.reason
            return None
        self._nodes[outcome[0].name] = node
        for known_as in (outcome[0].name, f"node {node}"):
            self.absent.pop(known_as, None)
        return outcome


def _read_hello(body: bytes | Failure) -> tuple[Profile, int] | Failure:
    if isinstance(body, Failure):
        return body
    if isinstance(reply := read_reply(body), Failure):
        return reply
    try:
        return validate(Profile, unpack_json(reply.get("profile", {}))), len(body)
    except (BadPayload, InputError) as fault:
        return Failure(f"rejected: its profile is not valid: {fault}")
