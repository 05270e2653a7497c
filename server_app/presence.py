"""Which sites can be reached, and on which nodes."""

import itertools
import math
import time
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
