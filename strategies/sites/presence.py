"""Which sites can be reached, and on which nodes, in a simulation and in a deployment."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fedwild.config.validation import validate
from fedwild.errors import FedWildError, InputError
from fedwild.messages.protocol import Participant, Profile
from fedwild.messages.wire import BadPayload, unpack_json
from strategies.contracts import Query
from strategies.sites.link import Failure, Messenger, Node, read_reply

HELLO = Query("hello")
NODE_PATIENCE = 120


class Presence(Protocol):
    """Finds sites, and keeps track of those that go missing."""

    absent: dict[str, str]
    """Why each site that is out of reach is so."""

    def arrivals(self, urgent: bool = False) -> list[tuple[Profile, int]]:
        """Return each site that came within reach since the last call, and its hello's size."""

    def is_awaiting(self) -> bool:
        """Say whether an online node has yet to say who it is."""

    def refusals(self) -> int:
        """Return how many online nodes have declined the run."""

    def node_of(self, site: str) -> int | None:
        """Return the node to send a site's next request to, if it is within reach."""

    def lose(self, site: str, reason: str) -> None:
        """Note that a site failed to answer."""

    def note_training(self, site: str) -> None:
        """Note that a site trained in time, which clears its record of misses."""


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
            outcome = read_hello(self._messenger.link.collect(ticket, math.inf) or b"")
            if isinstance(outcome, Failure):
                self.absent[name] = outcome.reason
            else:
                arrived.append(outcome)
        return arrived

    def is_awaiting(self) -> bool:
        return False

    def refusals(self) -> int:
        return len(self.absent)

    def node_of(self, site: str) -> int | None:
        return None if site in self.absent else self._next_node()

    def lose(self, site: str, reason: str) -> None:
        """Ray replaces a worker that died, so the site stays within reach."""

    def note_training(self, site: str) -> None:
        """Simulated sites have no deadline to miss."""

    def _next_node(self) -> int:
        return self._nodes[next(self._turns) % len(self._nodes)]

    def _wait_for_nodes(self) -> list[int]:
        # The ServerApp starts before the simulated nodes have registered.
        until = time.monotonic() + NODE_PATIENCE
        while not (nodes := self._messenger.link.nodes()):
            if time.monotonic() > until:
                raise FedWildError("Flower started no simulated node. Try engine=inprocess.")
            time.sleep(0.05)
        return sorted(nodes)


def read_hello(body: bytes | Failure) -> tuple[Profile, int] | Failure:
    """Return the profile in the reply to a hello, and the reply's size."""
    if isinstance(body, Failure):
        return body
    if isinstance(reply := read_reply(body), Failure):
        return reply
    try:
        return validate(Profile, unpack_json(reply.get("profile", {}))), len(body)
    except (BadPayload, InputError) as fault:
        return Failure(f"rejected: its profile is not valid: {fault}")


MOST_ROUNDS_SAT_OUT = 16
SECONDS_BETWEEN_GREETINGS = 30


@dataclass
class _Contact:
    """A node, for as long as it stays online without a restart."""

    node: Node
    site: str | None = None
    """Set while it may be asked things."""
    greeting: str | None = None
    """The ticket of a hello that it has yet to answer."""
    has_refused: bool = False
    misses: int = 0
    next_round: int = 0
    """The first round in which to greet it again."""
    next_moment: float = 0.0
    """When to greet it again while the run waits for sites."""


class DeployedPresence:
    """A node is a site once it has answered a hello. Nobody waits for that answer mid-run.

    A site that failed to answer is greeted again, so it is not invited while it is still busy.
    """

    def __init__(self, messenger: Messenger) -> None:
        self.absent: dict[str, str] = {}
        self._messenger = messenger
        self._contacts: dict[int, _Contact] = {}
        self._nodes: dict[str, int] = {}

    def arrivals(self, urgent: bool = False) -> list[tuple[Profile, int]]:
        self._follow_nodes()
        for node, contact in self._contacts.items():
            if self._is_due(contact, urgent):
                contact.greeting = self._messenger.send(node, HELLO, None)[0]
        return [arrival for node in sorted(self._contacts) if (arrival := self._greeted(node))]

    def is_awaiting(self) -> bool:
        return any(contact.greeting is not None for contact in self._contacts.values())

    def refusals(self) -> int:
        return sum(contact.has_refused for contact in self._contacts.values())

    def node_of(self, site: str) -> int | None:
        return self._nodes.get(site)

    def lose(self, site: str, reason: str) -> None:
        if (node := self._nodes.pop(site, None)) is not None:
            self.absent[site] = reason
            self._contacts[node].site = None
            self._back_off(self._contacts[node])

    def note_training(self, site: str) -> None:
        if (node := self._nodes.get(site)) is not None:
            self._contacts[node].misses = 0

    def _follow_nodes(self) -> None:
        online = self._messenger.link.nodes()
        for node, contact in list(self._contacts.items()):
            if online.get(node) == contact.node:
                continue
            if contact.site is not None:
                self.lose(contact.site, "it restarted" if node in online else "it went offline")
            if contact.greeting is not None:
                self._messenger.link.abandon(contact.greeting)
            del self._contacts[node]
        for node in sorted(online.keys() - self._contacts.keys()):
            self._contacts[node] = _Contact(online[node])

    def _is_due(self, contact: _Contact, urgent: bool) -> bool:
        if contact.site is not None or contact.greeting is not None:
            return False
        if urgent:
            return time.monotonic() >= contact.next_moment
        return self._messenger.round >= contact.next_round

    def _back_off(self, contact: _Contact) -> None:
        # A site that keeps missing the deadline must not cost a deadline in every round.
        contact.misses += 1
        contact.next_round = self._messenger.round + min(
            2 ** (contact.misses - 1), MOST_ROUNDS_SAT_OUT
        )

    def _greeted(self, node: int) -> tuple[Profile, int] | None:
        contact = self._contacts[node]
        if contact.greeting is None:
            return None
        if (body := self._messenger.link.collect(contact.greeting, time.monotonic())) is None:
            return None
        contact.greeting, outcome = None, self._identified(read_hello(body), contact.node)
        if isinstance(outcome, Failure):
            self._turn_away(node, outcome)
            return None
        contact.site, contact.has_refused = outcome[0].name, False
        self._nodes[contact.site] = node
        for known_as in (contact.site, f"node {node}"):
            self.absent.pop(known_as, None)
        return outcome

    def _identified(
        self, hello: tuple[Profile, int] | Failure, node: Node
    ) -> tuple[Profile, int] | Failure:
        if isinstance(hello, Failure):
            return hello
        name = hello[0].name
        if node.name and name != node.name:
            return Failure(f"its policy names it '{name}', and its key is that of '{node.name}'")
        if name in self._nodes:
            return Failure(f"another node is already the site '{name}'")
        return hello

    def _turn_away(self, node: int, failure: Failure) -> None:
        """Record the reason. The site is asked again later, as it may have mended the cause."""
        contact = self._contacts[node]
        name = contact.node.name or failure.site
        self.absent[name if name and name not in self._nodes else f"node {node}"] = failure.reason
        contact.has_refused = not failure.may_pass
        contact.next_moment = time.monotonic() + SECONDS_BETWEEN_GREETINGS
        self._back_off(contact)
