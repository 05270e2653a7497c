"""A Flower Grid whose one node runs in this process and its workers, with no port and no Ray."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from types import ModuleType
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedwild.errors import FedWildError
from fedwild.flower_internals import stand_in_for_flowers_runtime
from fedwild.messages.wire import from_records, to_records

NODE = 1
SECONDS_ALONE = 5.0
"""Sites work here for about as long as a worker takes to start, so a short run starts none."""
MOST_BYTES_QUEUED = 2**28
WORKER_LOST = (
    "A worker process was killed, perhaps for want of memory. Finished rounds are kept: "
    "use --resume, with workers=1."
)


class InProcessGrid(Grid, ExitStack):
    """`respond` turns a request's bytes into a reply's, the same in whichever process it runs.

    With several workers, use the grid in a `with` block, which ends them.
    """

    def __init__(self, respond: Callable[[bytes], bytes], workers: int = 1) -> None:
        super().__init__()
        stand_in_for_flowers_runtime()
        self._respond, self._workers, self._seconds = respond, workers, 0.0
        self._pool: ProcessPoolExecutor | None = None
        self._ids = map(str, itertools.count())
        self._requests: dict[str, tuple[Message, Future[bytes] | None]] = {}

    def window(self, size: int) -> int:
        """Return how many requests of this many bytes should be under way at once."""
        if self._pool is None:
            return 1
        # Replies are read in order, so a slow site would idle the workers if none were queued.
        return self._workers + min(3 * self._workers, MOST_BYTES_QUEUED // size)

    def start_no_workers(self) -> None:
        """Stay in this process, as sites that use every core themselves should."""
        self._workers = self._workers if self._pool else 1

    def get_node_ids(self) -> list[int]:
        return [NODE]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        if self._pool is None and self._workers > 1 and self._seconds >= SECONDS_ALONE:
            self._pool = self._start_pool()
        try:
            pushed = {next(self._ids): (each, self._begin(each)) for each in messages}
        except BrokenProcessPool:
            raise FedWildError(WORKER_LOST) from None
        self._requests |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Return these messages' replies, making or awaiting them now."""
        return [self._reply(*self._requests.pop(each)) for each in message_ids]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def set_run(self, run: Any) -> None:
        self._run = run

    @property
    def run(self) -> Any:
        return self._run

    def _begin(self, message: Message) -> Future[bytes] | None:
        if self._pool is None:
            return None
        # A new worker would first run the user's script again, and so start the run again.
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            return self._pool.submit(self._respond, from_records(message.content))
        finally:
            sys.modules["__main__"] = script

    def _reply(self, message: Message, begun: Future[bytes] | None) -> Message:
        started = time.monotonic()
        try:
            body = begun.result() if begun else self._respond(from_records(message.content))
        except BrokenProcessPool:
            raise FedWildError(WORKER_LOST) from None
        self._seconds += time.monotonic() - started
        return Message(to_records(body), reply_to=message)

    def _start_pool(self) -> ProcessPoolExecutor:
        # Not forked, which PyTorch's threads do not survive.
        context = multiprocessing.get_context("spawn")
        far_end, own_end = context.Pipe(duplex=False)
        pool = ProcessPoolExecutor(self._workers, context, _follow_parent, (far_end,))
        for part in (far_end, pool, own_end):  # They are closed in reverse order.
            self.enter_context(part)
        return pool


def _follow_parent(pipe: Connection) -> None:
    """End this worker when the pipe closes, which it does however the parent ends."""

    def watch() -> None:
        with suppress(EOFError):
            pipe.recv_bytes()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    threading.Thread(target=watch, daemon=True).start()
