"""The link over Flower's Grid, in simulation and in deployment."""

import math
import sys
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass

from flwr.app import Error, Message, MessageType
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid
from flwr.superlink.grid import InMemoryGrid

from fedwild.errors import FedWildError
from fedwild.flower_records import from_records, to_records
from fedwild.text import printable
from server_app.dispatch import wait_for_a_reply, wake_dispatcher
from server_app.link import Failure, Link, Node
from server_app.messenger import LONGEST_REASON
from server_app.packing_link import PackingLink

POLL_SECONDS = 0.5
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
        self.is_simulated = isinstance(grid, InMemoryGrid)
        self._grid = grid
        self._pause = wait_for_a_reply if self.is_simulated else lambda: time.sleep(POLL_SECONDS)
        self._requests: dict[str, _Request] = {}
        self._online: dict[int, Node] = {}
        self._checked_at = -math.inf

    def nodes(self) -> dict[int, Node]:
        if self.is_simulated:
            return dict.fromkeys(self._grid.get_node_ids(), Node())
        self._online = {
            each.node_id: Node(each.name, each.last_activated_at) for each in self._grid.get_nodes()
        }
        self._checked_at = time.monotonic()
        return self._online

    def window(self, size: int) -> int:
        return sys.maxsize  # Every deployed site's time runs at once.

    def send(self, node: int, step: str, body: bytes, lifetime: float | None, work: float) -> str:
        kind = MessageType.TRAIN if step == "train" else MessageType.QUERY
        ttl = lifetime and 2 * lifetime + KEPT_PAST_DEADLINE
        tickets = self._grid.push_messages([Message(to_records(body), node, kind, ttl=ttl)])
        wake_dispatcher()
        if ticket := next(iter(tickets), "") or "":
            self._requests[ticket] = _Request(node, self._online.get(node))
        return ticket

    def collect(self, ticket: str, until: float) -> bytes | Failure | None:
        if not ticket:
            return Failure("the SuperLink did not take the request for it", may_pass=True)
        while (outcome := self._look(ticket, until)) is None:
            if time.monotonic() >= until:
                return None
            self._pause()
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
            return list(self._grid.pull_messages([ticket]))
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
            pull.set_result(list(self._grid.pull_messages([ticket])))
        except Exception as error:
            pull.set_exception(FedWildError(f"Lost the connection to the SuperLink: {error}"))


def link_over(grid: Grid) -> Link:
    """Return the link that suits a simulation or a deployment."""
    link = GridLink(grid)
    return PackingLink(link) if link.is_simulated else link


def _failure(error: Error) -> Failure:
    reason = printable(str(error.reason))[:LONGEST_REASON]
    if error.code == ErrorCode.INVALID_FAB:
        return Failure(f"refused: {reason}")
    return Failure(REASONS.get(error.code) or f"it failed: {reason}", may_pass=True)
