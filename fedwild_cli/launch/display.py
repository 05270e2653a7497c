"""Shows a run's events: results on standard output, all else on standard error."""

from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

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

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_bar()

    def show(self, event: Event) -> None:
        """Show one event."""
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
