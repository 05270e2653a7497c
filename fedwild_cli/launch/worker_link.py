"""Spreads an in-process simulation's sites over the cores, through pipes and with no port."""

import itertools
import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

from fedwild.errors import FedWildError
from fedwild.preloading import preload
from strategies.sites.link import Node

SECONDS_ALONE = 5.0
"""Sites work here for about as long as a worker takes to start, so a short run starts none."""
MOST_BYTES_QUEUED = 2**28
WORKER_LOST = (
    "A worker process was killed, perhaps for want of memory. Finished rounds are kept: "
    "use --resume, with workers=1."
)


class WorkerLink(ExitStack):
    """One simulated node with several workers. A reply is the same whichever process makes it."""

    is_simulated = True

    def __init__(self, workers: int) -> None:
        super().__init__()
        self._workers, self._seconds = workers, 0.0
        self._pool: ProcessPoolExecutor | None = None
        self._tickets = map(str, itertools.count())
        self._requests: dict[str, bytes | Future[bytes]] = {}

    def nodes(self) -> dict[int, Node]:
        return {0: Node()}

    def window(self, size: int) -> int:
        if self._pool is None:
            return 1
        # Replies are read in order, so a slow site would idle the workers if none were queued.
        return self._workers + min(3 * self._workers, MOST_BYTES_QUEUED // size)

    def send(self, node: int, step: str, body: bytes, lifetime: float | None, work: float) -> str:
        if self._pool is None and self._workers > 1 and self._seconds >= SECONDS_ALONE:
            self._pool = self._start_pool()
        ticket = next(self._tickets)
        try:
            self._requests[ticket] = self._pool.submit(_respond, body) if self._pool else body
        except BrokenProcessPool:
            raise FedWildError(WORKER_LOST) from None
        return ticket

    def collect(self, ticket: str, until: float) -> bytes:
        request, started = self._requests.pop(ticket), time.monotonic()
        try:
            return _respond(request) if isinstance(request, bytes) else request.result()
        except BrokenProcessPool:
            raise FedWildError(WORKER_LOST) from None
        finally:
            self._seconds += time.monotonic() - started

    def abandon(self, ticket: str) -> None:
        """Simulated sites have no deadline to miss."""

    def _start_pool(self) -> ProcessPoolExecutor:
        # Not forked, which PyTorch's threads do not survive.
        context = multiprocessing.get_context("spawn")
        far_end, own_end = context.Pipe(duplex=False)
        pool = ProcessPoolExecutor(self._workers, context, _follow_parent, (far_end,))
        for part in (far_end, pool, own_end):  # They are closed in reverse order.
            self.enter_context(part)
        return pool


def _respond(body: bytes) -> bytes:
    preload("client_app.handlers")
    from client_app.handlers import respond

    return respond(body, {"partition-id": 0})


def _follow_parent(pipe: Connection) -> None:
    """End this worker when the pipe closes, which it does however the parent ends."""

    def watch() -> None:
        with suppress(EOFError):
            pipe.recv_bytes()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    threading.Thread(target=watch, daemon=True).start()
