"""Follows what each site is doing, for `fedwild status` and for whoever waits for the run."""

import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fedwild.documents import Notes
from fedwild.messages.protocol import LATE, doing
from fedwild.progress import Wait, heard_by, ticking
from fedwild.runs.folder import RunFolder
from fedwild.storage import write_json
from fedwild.text import counted, duration
from server_app.reporting import Reporter

if TYPE_CHECKING:
    from strategies.sites.federation import SiteFederation

FILE = ".status.json"
REFRESH_SECONDS = 1.0


class Status:
    """The run sets these as it goes."""

    def __init__(self, reporter: Reporter) -> None:
        self.federation: SiteFederation | None = None
        self._reporter = reporter
        self.ends_at: float | None = None
        self._wait: Wait | None = None

    def expect(self, seconds: float | None) -> None:
        """Note how long the rest of the run should take."""
        self.ends_at = None if seconds is None else time.time() + seconds

    def now(self) -> Notes:
        """Return the run's step, when it should end, and each site's state."""
        sites = {}
        if federation := self.federation:
            sites = {name: _site("connected") for name in list(federation.registry.members)}
            sites |= {name: _troubled(why) for name, why in federation.troubles().items()}
            sites |= {name: _site(doing(steps)) for name, steps in federation.at_work().items()}
        step = self._reporter.step
        return {"step": step, "ends_at": self.ends_at, "sites": dict(sorted(sites.items()))}

    def in_words(self) -> str:
        """Return what is being waited for, and for how much longer."""
        states = Counter(each["state"] for each in self.now()["sites"].values())
        busy = [
            f"{counted(n, 'site')} {state}" for state, n in states.items() if state != "connected"
        ]
        wait, left = self._wait, (self.ends_at or 0) - time.time()
        step = str(wait) if wait else f"Still at work{': ' * bool(busy)}{', '.join(busy)}."
        if left < 1 or (wait and wait.ends_at > (self.ends_at or 0)):
            return step
        return f"{step} The run has about {duration(left)} left."

    def _hear(self, wait: Wait | None) -> None:
        self._wait = wait

    @contextmanager
    def kept_in(self, folder: RunFolder) -> Iterator[None]:
        """Keep the folder's file up to date for the length of the block."""
        file, written = folder.path / FILE, Notes()

        def refresh() -> None:
            nonlocal written
            self._reporter.break_silence(self.in_words())
            try:
                if written != (written := self.now()):
                    write_json(file, written)
            except OSError as error:
                print(f"Warning: cannot write {file}: {error.strerror}.", file=sys.stderr)

        try:
            with ticking(REFRESH_SECONDS, refresh), heard_by(self._hear):
                yield
        finally:
            file.unlink(missing_ok=True)


def read_status(folder: RunFolder) -> Notes:
    """Return what a run that is under way last said."""
    try:
        return dict(json.loads((folder.path / FILE).read_bytes()))
    except FileNotFoundError:
        return {"step": "", "ends_at": None, "sites": {}}


def _site(state: str, reason: str | None = None) -> Notes:
    return {"state": state, "reason": reason}


def _troubled(reason: str) -> Notes:
    kind, _, rest = reason.partition(": ")
    if kind in ("refused", "rejected"):
        return _site("refusing" if kind == "refused" else kind, rest)
    return _site("late" if reason.startswith(LATE) else "offline", reason)
