"""What a run tells its user. It goes through Flower's log as lines that people can read too."""

import re
import threading
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, cast, get_args

from fedwild.errors import FedWildError, InputError
from fedwild.progress import Pacer
from fedwild.text import printable

Kind = Literal["progress", "waiting", "warning", "result", "done", "error", "input error"]
LINE = re.compile(rf"\[fedwild ({'|'.join(get_args(Kind))})(?: (\d+)/(\d+))?\] ?(.*)")
MOST_WARNINGS_KEPT = 200


class Event(NamedTuple):
    """One line for the user."""

    kind: Kind
    text: str
    done: int = 0
    total: int = 0
    """Above 0 if the event says how far a long step has come."""


def print_line(event: Event) -> None:
    """Write an event to the ServerApp's log."""
    count = f" {event.done}/{event.total}" if event.total else ""
    print(f"[fedwild {event.kind}{count}] {event.text}\n", end="", flush=True)


def parse_line(line: str) -> Event | None:
    """Return the event in a line of the log, if it holds one."""
    if not (match := LINE.match(line)):
        return None
    kind, done, total, text = match.groups("0")
    return Event(cast(Kind, kind), text, int(done), int(total))


class Reporter:
    """Passes events on, and remembers the warnings for the summary."""

    def __init__(self, show: Callable[[Event], None]) -> None:
        self._sink, self._pacer, self._one_at_a_time = show, Pacer(), threading.Lock()
        self.warnings: list[str] = []
        self.step = ""
        """The last thing that it said was going on."""

    def progress(self, text: str, done: int = 0, total: int = 0) -> None:
        """Say what is going on and, in a long step, that `done` of `total` parts are done."""
        self.step = printable(text)
        self._show(Event("progress", self.step, done, total))

    def break_silence(self, text: str) -> None:
        """Say how a step is coming on, if nothing has been said for a while. Any thread may."""
        if self._pacer.is_due():
            self._say("waiting", [text])

    def warn(self, text: str, kept_as: str | None = None) -> None:
        """Say, once, something that the user should act on or know."""
        if text not in self.warnings:
            kept = dict.fromkeys([*self.warnings, kept_as or text])
            self.warnings[:] = list(kept)[:MOST_WARNINGS_KEPT]
            self._say("warning", [text])

    def finish(self, results: Iterable[str], closing: str) -> None:
        """Give the results, and say that the run succeeded."""
        self._say("result", results)
        self._say("done", [closing])

    def fail(self, error: FedWildError) -> None:
        """Say why the run ends."""
        self._say(
            "input error" if isinstance(error, InputError) else "error", str(error).split("\n")
        )

    def _show(self, event: Event) -> None:
        with self._one_at_a_time:
            self._pacer.note_speech()
            self._sink(event)

    def _say(self, kind: Kind, lines: Iterable[str]) -> None:
        for line in lines:
            self._show(Event(kind, printable(line)))
