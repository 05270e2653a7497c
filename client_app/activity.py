"""What a deployed site is doing, kept in its state folder for `fedwild status`."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from fedwild.messages.protocol import Request, doing
from fedwild.progress import Wait, heard_by
from fedwild.storage import write_json

FILE = "activity.json"


class Activity:
    """Without a folder, as in a simulation, nothing is kept."""

    def __init__(self, state: Path | None) -> None:
        self._file = state and state / FILE

    @contextmanager
    def working(self, request: Request) -> Iterator[None]:
        """Say that the site answers this request, for the length of the block."""
        about = {"run": request.run, "round": request.round, "step": request.step}

        def note(wait: Wait | None) -> None:
            now: dict[str, Any] = {"state": wait.doing if wait else doing([request.step])}
            if wait:
                now |= {"reason": wait.so_far, "ends_at": wait.ends_at}
            self._say(about | now)

        note(None)
        try:
            with heard_by(note) if self._file else nullcontext():
                yield
        finally:
            self._say(about | {"state": "connected"})

    def refused(self, request: Request, reason: str) -> None:
        """Say why the site declined its last request."""
        self._say({"run": request.run, "state": "refusing", "reason": reason})

    def read(self) -> dict[str, Any]:
        """Return what was last said, which is nothing before the site's first request."""
        return json.loads(self._file.read_bytes()) if self._file and self._file.exists() else {}

    def _say(self, now: dict[str, Any]) -> None:
        try:
            if self._file:
                write_json(self._file, now | {"at": time.time()})
        except OSError as error:
            print(f"Warning: cannot write {self._file}: {error.strerror}.", file=sys.stderr)
