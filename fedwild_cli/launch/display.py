"""Shows a run's events: results on standard output, all else on standard error."""

import time
from contextlib import AbstractContextManager
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from fedwild.progress import REFRESH_SECONDS, Pacer, ticking
from fedwild.text import duration
from server_app.reporting import Event


class Display:
    """Prints a line for each event and, on a terminal, keeps a progress bar below them."""

    def __init__(self) -> None:
        self._console = Console(
            stderr=True,
            force_jupyter=False,
            markup=False,
            highlight=False,
            emoji=False,
            soft_wrap=True,
        )
        self._bar = Progress(
            SpinnerColumn(),
            BarColumn(),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=None)
        self._pacer, self._is_told_of_waits = Pacer(), False

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_bar()

    def show(self, event: Event) -> None:
        """Show one event."""
        self._is_told_of_waits |= event.kind == "waiting"
        self._put(event)

    def awaiting(self, whom: str) -> AbstractContextManager[None]:
        """Break each silence within the block, until a run begins to tell of its own waits."""
        began = time.monotonic()

        def speak() -> None:
            if not self._is_told_of_waits and self._pacer.is_due():
                so_far = duration(time.monotonic() - began)
                self._put(Event("waiting", f"Waiting for {whom}, {so_far} so far."))

        return ticking(REFRESH_SECONDS, speak)

    def _put(self, event: Event) -> None:
        self._pacer.note_speech()
        if event.kind == "result":
            self._stop_bar()
            print(event.text, flush=True)
        elif event.kind == "warning":
            self._console.print(f"Warning: {event.text}", style="yellow")
        elif event.kind == "waiting" and self._console.is_terminal:
            self._bar.update(self._task, description=event.text)
        else:
            self._bar.update(self._task, description="")
            self._console.print(event.text)
        self.advance(event)

    def advance(self, event: Event, label: str = "") -> None:
        """Move the bar, if the event counts a long step, and print nothing."""
        if total := event.total:
            description = f"{event.done}/{total} {label}".strip()
            # A full bar would stop the spinner, though more steps follow.
            self._bar.update(
                self._task, completed=event.done, total=total + 1, description=description
            )

    def _stop_bar(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
