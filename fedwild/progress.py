"""Says how far a long step has come, to whoever is listening."""

import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from fedwild.text import duration

QUIET_SECONDS = 5.0
"""The longest that a command should be silent at first."""
REFRESH_SECONDS = 0.5
Item = TypeVar("Item")


class Wait(NamedTuple):
    """A step that is under way, such as `encoding`."""

    doing: str
    done: int
    total: int
    ends_at: float

    @property
    def so_far(self) -> str:
        """How far it has come, in words."""
        return f"{self.done:,} of {self.total:,} images"

    def __str__(self) -> str:
        left = self.ends_at - time.time()
        return f"{self.doing.capitalize()}: {self.so_far}" + (
            f", about {duration(left)} left." if left >= 1 else "."
        )


Listener = Callable[[Wait | None], None]
"""Is told of a step now and then, and given None when that is over."""
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    """Tell this listener alone of the steps within the block."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def tracked(
    items: Iterable[Item], total: int, doing: str, images_in: Callable[[Item], int] = lambda _: 1
) -> Generator[Item]:
    """Yield the items, which hold `total` images. Each counts as done when the next is taken."""
    listener, began = _listener.get(), time.time()
    done, told, now = 0, began, began
    try:
        for item in items:
            # An item that was slow to come may be the first of a batch, and so sets no pace.
            earlier = (now - began, done) if time.time() >= now + REFRESH_SECONDS else None
            yield item
            done, now = done + images_in(item), time.time()
            if listener and now >= told + REFRESH_SECONDS:
                told, (seconds, images) = now, earlier or (now - began, done)
                listener(Wait(doing, done, total, now + seconds * (total - done) / max(images, 1)))
    finally:
        if listener and told > began:
            listener(None)


@contextmanager
def ticking(seconds: float, act: Callable[[], None]) -> Iterator[None]:
    """Act this often, in another thread, for the length of the block."""
    over = threading.Event()

    def tick() -> None:
        while not over.wait(seconds):
            act()

    (thread := threading.Thread(target=tick, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()


class Pacer:
    """Says when to break a silence. The pauses grow, so that an hour fills only a page."""

    def __init__(self) -> None:
        self._began = self._spoke = time.monotonic()

    def note_speech(self) -> None:
        """Begin a new silence."""
        self._spoke = time.monotonic()

    def is_due(self) -> bool:
        """Say whether the silence has lasted long enough."""
        longest = max(QUIET_SECONDS, (self._spoke - self._began) / 10)
        return time.monotonic() - self._spoke >= longest


def printer() -> Listener:
    """Return a listener that writes a line to standard error now and then."""
    pacer = Pacer()

    def show(wait: Wait | None) -> None:
        if wait and wait.done < wait.total and pacer.is_due():
            pacer.note_speech()
            print(wait, file=sys.stderr)

    return show
