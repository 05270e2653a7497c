"""How the server reaches nodes, and the way that needs no other process."""

import itertools
from collections.abc import Callable
from typing import NamedTuple, Protocol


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


class InProcessLink:
    """One simulated node, which answers when its reply is collected."""

    is_simulated = True

    def __init__(self, respond: Callable[[bytes], bytes]) -> None:
        self._respond = respond
        self._tickets = map(str, itertools.count())
        self._requests: dict[str, bytes] = {}

    def nodes(self) -> dict[int, Node]:
        return {0: Node()}

    def window(self, size: int) -> int:
        return 1

    def send(self, node: int, step: str, body: bytes, lifetime: float | None, work: float) -> str:
        ticket = next(self._tickets)
        self._requests[ticket] = body
        return ticket

    def collect(self, ticket: str, until: float) -> bytes | Failure | None:
        return self._respond(self._requests.pop(ticket))

    def abandon(self, ticket: str) -> None:
        self._requests.pop(ticket, None)
