"""What a run tells its user. It goes through Flower's log as lines that people can read too."""

import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, cast, get_args

from fedwild.errors import FedWildError, InputError
from fedwild.text import printable

Kind = Literal["progress", "warning", "result", "done", "error", "input error"]
LINE = re.compile(rf"\[fedwild ({'|'.join(get_args(Kind))})\] ?(.*)")
MOST_WARNINGS_KEPT = 200


class Event(NamedTuple):
    """One line for the user."""

    kind: Kind
    text: str


def print_line(event: Event) -> None:
    """Write an event to the ServerApp's log."""
    print(f"[fedwild {event.kind}] {event.text}\n", end="", flush=True)


def parse_line(line: str) -> Event | None:
    """Return the event in a line of the log, if it holds one."""
    match = LINE.match(line)
    return Event(cast(Kind, match[1]), match[2]) if match else None


class Reporter:
    """Passes events on, and remembers the warnings for the summary."""

    def __init__(self, show: Callable[[Event], None]) -> None:
        self._show = show
        self.warnings: list[str] = []

    def progress(self, text: str) -> None:
        """Say what is going on."""
        self._say("progress", [text])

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

    def _say(self, kind: Kind, lines: Iterable[str]) -> None:
        for line in lines:
            self._show(Event(kind, printable(line)))
