"""The link over Flower's Grid, in simulation and in deployment."""

import math
import threading
import time
from concurrent.futures import Future

from flwr.app import Message, MessageType
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid
from flwr.superlink.grid import InMemoryGrid

from fedwild.errors import FedWildError
from fedwild.flower_records import from_records, to_records
from server_app.link import Failure

DOWNLOAD_GRACE = 15.0
"""Seconds past a deadline for fetching a reply that the SuperLink already holds."""

REASONS = {
    ErrorCode.LOAD_CLIENT_APP_EXCEPTION: "it could not load the app",
    ErrorCode.MESSAGE_UNAVAILABLE: "its reply did not arrive whole before the deadline",
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE: "its reply did not arrive whole before the deadline",
    ErrorCode.NODE_UNAVAILABLE: "it went offline",
    ErrorCode.CLIENT_APP_CRASHED: "its ClientApp process died",
}


class GridLink:
    """Pulls one reply at a time, by its own ID, so that a late one never enters another round."""

    def __init__(self, grid: Grid) -> None:
        self.is_simulated = isinstance(grid, InMemoryGrid)
        self._grid = grid
        self._poll_seconds = 0.01 if self.is_simulated else 0.25
        self._pulls: dict[str, Future[list[Message]]] = {}

    def nodes(self) -> list[int]:
        return sorted(self._grid.get_node_ids())

    def send(self, node: int, step: str, body: bytes, lifetime: float | None) -> str:
        kind = MessageType.TRAIN if step == "train" else MessageType.QUERY
        tickets = list(
            self._grid.push_messages([Message(to_records(body), node, kind, ttl=lifetime)])
        )
        return tickets[0] if tickets and tickets[0] else ""

    def collect(self, ticket: str, until: float) -> bytes | Failure | None:
        if not ticket:
            return Failure("the SuperLink did not take the request for it", may_pass=True)
        while (replies := self._pull(ticket, until)) == [] and time.monotonic() < until:
            time.sleep(self._poll_seconds)
        if not replies:
            return None
        if replies[0].has_error():
            error = replies[0].error
            return Failure(REASONS.get(error.code) or f"it failed: {error.reason}", may_pass=True)
        return from_records(replies[0].content)

    def abandon(self, ticket: str) -> None:
        self._pulls.pop(ticket, None)

    def _pull(self, ticket: str, until: float) -> list[Message] | None:
        """Return what has come for a ticket, or None if the pull itself is still blocked."""
        if math.isinf(until):
            return list(self._grid.pull_messages([ticket]))
        # A pull blocks for minutes if the site died while uploading, so it gets its own thread.
        if ticket not in self._pulls:
            self._pulls[ticket] = Future()
            threading.Thread(
                target=self._fill, args=(ticket, self._pulls[ticket]), daemon=True
            ).start()
        try:
            replies = self._pulls[ticket].result(max(until - time.monotonic(), DOWNLOAD_GRACE))
        except TimeoutError:
            return None
        del self._pulls[ticket]
        return replies

    def _fill(self, ticket: str, pull: Future[list[Message]]) -> None:
        try:
            pull.set_result(list(self._grid.pull_messages([ticket])))
        except Exception as error:
            pull.set_exception(FedWildError(f"Lost the connection to the SuperLink: {error}"))
